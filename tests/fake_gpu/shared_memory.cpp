#include "shared_memory.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace fake_gpu {

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "fake GPU: %s\n", what);
  std::abort();
}

SharedMemory::SharedMemory(unsigned bytes, unsigned threads)
    : vectors_((bytes + 15) / 16 + 256, rubbish()),
      histories_((bytes + 15) / 16),
      threads_(threads) {}

SharedMemory::Vector SharedMemory::rubbish() {
  Vector vector{};
  vector.bytes.fill(static_cast<char>(0xff));
  return vector;
}

SharedMemory::History& SharedMemory::history_of(unsigned address) {
  require(address % 16 == 0, "an address in shared memory is misaligned");
  require(address / 16 < histories_.size(), "an address is past the end of shared memory");
  return histories_[address / 16];
}

void SharedMemory::copy(unsigned thread, unsigned to, const void* from) {
  require(reinterpret_cast<uintptr_t>(from) % 16 == 0, "the source of a cp.async is misaligned");
  History& history = history_of(to);
  require(!history.is_arriving, "two cp.async are on their way to one place");
  require(history.read_at < barriers_,
          "a cp.async overwrites what was read since the last barrier");
  history.is_arriving = true;
  Thread& own = threads_[thread];
  own.copies.push_back({to / 16, {}, own.committed});
  if (from != nullptr) std::memcpy(&own.copies.back().value, from, 16);
  vectors_[to / 16] = rubbish();
}

void SharedMemory::commit(unsigned thread) { ++threads_[thread].committed; }

void SharedMemory::wait(unsigned thread, unsigned pending) {
  Thread& own = threads_[thread];
  for (; !own.copies.empty() && own.copies.front().group + pending < own.committed;
       own.copies.pop_front()) {
    const Copy& copy = own.copies.front();
    require(vectors_[copy.to] == rubbish(), "a store races with a cp.async");
    vectors_[copy.to] = copy.value;
    histories_[copy.to] = {.arrived_at = barriers_};
  }
}

const char* SharedMemory::read(unsigned from) {
  History& history = history_of(from);
  require(!history.is_arriving, "a cp.async is read before its wait");
  require(history.arrived_at < barriers_, "a cp.async is read with no barrier after its wait");
  history.read_at = barriers_;
  return vectors_[from / 16].bytes.data();
}

void SharedMemory::end_block() {
  for (const Thread& thread : threads_)
    require(thread.copies.empty(), "a block ends before its cp.async");
  require(std::all_of(vectors_.begin() + std::ssize(histories_), vectors_.end(),
                      [](const Vector& vector) { return vector == rubbish(); }),
          "a store is past the end of shared memory");
  std::ranges::fill(vectors_, rubbish());
  pass_barrier();
}

}  // namespace fake_gpu
