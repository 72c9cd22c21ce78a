#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

namespace fake_gpu {

/// Ends the process, with a message, unless `condition` holds.
void require(bool condition, const char* what);

/// A block's dynamic shared memory, and its asynchronous copies.
///
/// A copy arrives as late as PTX allows: when its own thread waits for its group. Until then its
/// destination holds NaNs. The process ends if `ldmatrix` reads a copy before that wait and a
/// barrier, if a copy may overtake a read or meet another write, or if a block ends before its
/// copies or writes past the end.
class SharedMemory {
 public:
  SharedMemory(unsigned bytes, unsigned threads);

  [[nodiscard]] char* data() { return vectors_[0].bytes.data(); }

  /// Null stands for zeros.
  void copy(unsigned thread, unsigned to, const void* from);
  void commit(unsigned thread);
  /// Completes all but the thread's latest `pending` groups.
  void wait(unsigned thread, unsigned pending);
  /// The 16 bytes at an address.
  [[nodiscard]] const char* read(unsigned from);

  void pass_barrier() { ++barriers_; }
  void end_block();

 private:
  struct alignas(16) Vector {
    std::array<char, 16> bytes;
    bool operator==(const Vector&) const = default;
  };
  /// Times are counts of barriers.
  struct History {
    bool is_arriving = false;
    int64_t arrived_at = -1;
    int64_t read_at = -1;
  };
  struct Copy {
    unsigned to;  ///< In vectors.
    Vector value;
    int64_t group;
  };
  struct Thread {
    std::deque<Copy> copies;
    int64_t committed = 0;
  };

  [[nodiscard]] static Vector rubbish();
  History& history_of(unsigned address);

  std::vector<Vector> vectors_;  ///< With some more, which must stay as they are.
  std::vector<History> histories_;
  std::vector<Thread> threads_;
  int64_t barriers_ = 0;
};

}  // namespace fake_gpu
