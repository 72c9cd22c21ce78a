#include "backends/cpu/run/worker_pool.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <thread>

namespace tw::test {
namespace {

/// Earlier callers are remembered for a while, so this waits for a lone caller to get all it wants.
Seat form_alone(Team& team, int members) {
  for (;; std::this_thread::yield()) {
    const Seat seat = team.form(members, members);
    if (seat.members == members) return seat;
    team.disband();
  }
}

struct RollCall final : Job {
  std::array<std::atomic<int>, 64> answers{};
  void help(Seat seat) override { answers[seat.member] = seat.members; }
};

TEST(WorkerPool, EveryMemberComes) {
  for (const int members : {2, 16, 64}) {
    RollCall roll;
    Team team;
    form_alone(team, members);
    team.start(roll);
    for (int member = 1; member < members; ++member) {
      while (roll.answers[member] == 0) std::this_thread::yield();
      EXPECT_EQ(roll.answers[member], members);
    }
    team.disband();
    wait_until_left(roll);
    EXPECT_EQ(roll.answers[0], 0);
  }
}

TEST(WorkerPool, CallersDivideTheCores) {
  for (const int cores : {16, 64}) {
    std::array<Team, 4> teams;
    form_alone(teams[0], cores);
    for (int late = 1; late < 4; ++late) EXPECT_EQ(teams[late].form(cores, cores).members, 1);
    for (Team& team : teams) {
      team.disband();
      EXPECT_EQ(team.form(cores, cores).members, cores / 4);
    }
  }
}

}  // namespace
}  // namespace tw::test
