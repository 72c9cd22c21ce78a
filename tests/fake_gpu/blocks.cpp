#include "blocks.h"

#include <ucontext.h>

#include <atomic>
#include <csetjmp>
#include <memory>
#include <thread>
#include <vector>

#include "shared_memory.h"
#include "tensor_cores.h"

namespace fake_gpu {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr int kFinished = -1;
constexpr int kShuffling = -2;
constexpr int kLoadingMatrices = -3;
constexpr int kMultiplying = -4;

/// `swapcontext` makes a system call, so it only starts a fiber, and `_longjmp` does the rest.
struct Fiber {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  std::jmp_buf resume;
  bool started = false;
  int waiting_at = 0;
  float offered = 0;
};

struct Unit {
  const Grid& grid;
  int warp_size;
  std::vector<Fiber> fibers;
  SharedMemory shared;
  // For each thread: its operands of the instruction that its warp is at.
  std::vector<MatrixLoad> loads;
  std::vector<MmaOperands> products;
  std::jmp_buf scheduler;
  unsigned block = 0;
  unsigned thread = 0;
};

thread_local Unit* unit = nullptr;

void wait_at(int place) {
  Fiber& fiber = unit->fibers[unit->thread];
  fiber.waiting_at = place;
  if (_setjmp(fiber.resume) == 0) _longjmp(unit->scheduler, 1);
}

void run_fiber() {
  for (;;) {
    const Grid& grid = unit->grid;
    grid.kernel(grid.buffers[0], grid.buffers[1], reinterpret_cast<const long*>(grid.buffers[2]),
                grid.launch);
    wait_at(kFinished);
  }
}

[[gnu::noinline]] void resume(Fiber& fiber) {
  if (_setjmp(unit->scheduler) != 0) return;
  if (fiber.started) _longjmp(fiber.resume, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, run_fiber, 0);
  setcontext(&context);
}

/// Does what all the threads have stopped for.
void complete(int place) {
  if (place >= 0) unit->shared.pass_barrier();
  if (place != kLoadingMatrices && place != kMultiplying) return;
  for (unsigned first = 0; first < unit->grid.threads; first += kWarpLanes) {
    place == kMultiplying ? multiply(&unit->products[first])
                          : load_matrices(&unit->loads[first], unit->shared);
  }
}

/// Threads run now in one order and now in the reverse, so a missing barrier shows.
void run_block() {
  const unsigned threads = unit->grid.threads;
  unsigned dice = unit->block;
  do {
    dice = dice * 1664525 + 1013904223;
    for (unsigned i = 0; i < threads; ++i) {
      unit->thread = (dice >> 31) != 0 ? i : threads - 1 - i;
      resume(unit->fibers[unit->thread]);
    }
    for (const Fiber& fiber : unit->fibers)
      require(fiber.waiting_at == unit->fibers[0].waiting_at, "threads are at different barriers");
    complete(unit->fibers[0].waiting_at);
  } while (unit->fibers[0].waiting_at != kFinished);
  unit->shared.end_block();
}

float shuffle(float value, int distance) {
  require(distance < unit->warp_size, "a shuffle reaches past its warp");
  unit->fibers[unit->thread].offered = value;
  wait_at(kShuffling);
  const float other = unit->fibers[unit->thread ^ distance].offered;
  wait_at(kShuffling);
  return other;
}

}  // namespace

const Machine kMachine = {
    .thread = [] { return unit->thread; },
    .block = [] { return unit->block; },
    .barrier = wait_at,
    .shuffle = shuffle,
    .pause = [] { std::this_thread::yield(); },
    .shared = [] { return unit->shared.data(); },
    .copy_async = [](unsigned to, const void* from) { unit->shared.copy(unit->thread, to, from); },
    .commit_copies = [] { unit->shared.commit(unit->thread); },
    .wait_for_copies = [](unsigned pending) { unit->shared.wait(unit->thread, pending); },
    .load_matrices =
        [](bool transposed, unsigned* words, unsigned from) {
          unit->loads[unit->thread] = {transposed, words, from};
          wait_at(kLoadingMatrices);
        },
    .mma =
        [](const char* name, void* sums, const unsigned* a, unsigned b0, unsigned b1) {
          unit->products[unit->thread] = {name, sums, a, {b0, b1}};
          wait_at(kMultiplying);
        },
};

void run_grid(const Grid& grid, int units, int warp_size) {
  std::atomic<unsigned> started = 0;
  std::vector<std::jthread> running;
  for (unsigned i = 0; i < std::min<unsigned>(units, grid.blocks); ++i) {
    running.emplace_back([&] {
      Unit own{grid,
               warp_size,
               std::vector<Fiber>(grid.threads),
               SharedMemory(grid.shared_bytes, grid.threads),
               std::vector<MatrixLoad>(grid.threads),
               std::vector<MmaOperands>(grid.threads)};
      unit = &own;
      // Nothing promises that blocks start in order, so they start from the last.
      for (unsigned count = started++; count < grid.blocks; count = started++) {
        own.block = grid.blocks - 1 - count;
        run_block();
      }
    });
  }
}

}  // namespace fake_gpu
