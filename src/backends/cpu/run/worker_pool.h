#pragma once

#include <cstdint>
#include <vector>

namespace tw {

/// A thread's place in a team.
struct alignas(8) Seat {
  uint32_t team = 0;    ///< Its number, which no other recent team has.
  uint16_t member = 0;  ///< The caller is 0.
  uint16_t members = 1;
};

/// Work that the pool's threads help with.
class Job {
 public:
  /// Does what there is to do. A worker can come late, after the caller has finished everything or
  /// even has another team, and must then find nothing to do.
  virtual void help(Seat seat) = 0;

 protected:
  ~Job() = default;
};

/// A caller, and the workers that it has from the process's pool, which all models share.
///
/// Callers that run at once divide the cores, so that no more threads work than there are cores.
/// Workers spin briefly between jobs, since waking a sleeper takes longer than a small request, and
/// then sleep. Only those of a team are woken.
class Team {
 public:
  Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { disband(); }

  /// Reserves up to `members - 1` workers, and perhaps none. `cores` is what all teams may use
  /// together, unless this one asks for more. Returns the caller's seat.
  Seat form(int members, int cores);
  [[nodiscard]] bool is_formed() const { return is_formed_; }

  /// Sends the workers to `job`, and returns at once.
  void start(Job& job) const;

  /// Gives the workers back. Does not wait: a descheduled worker must not hold up the caller.
  void disband();

 private:
  bool is_formed_ = false;
  Seat seat_;
  std::vector<int> workers_;
};

/// Waits until no worker is inside `job`, which must have no team. Call before changing what its
/// `help` reads, or destroying it.
void wait_until_left(const Job& job);

/// Waits a little, more patiently the longer it goes on: first spins, then yields, then sleeps.
class Backoff {
 public:
  void wait();
  void reset() { rounds_ = 0; }
  /// Whether the wait has outlasted an ordinary hand-off between running workers.
  [[nodiscard]] bool is_long() const { return rounds_ >= kSpinRounds; }

 private:
  static constexpr int kSpinRounds = 160;  // A guess.
  int rounds_ = 0;
};

}  // namespace tw
