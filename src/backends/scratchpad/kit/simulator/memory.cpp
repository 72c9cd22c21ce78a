// Capacity, bounds, alignment, and uses that nothing has ordered.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "state.h"

namespace sim {
namespace {

/// A scalar that strays this far from an array still counts as that array's.
constexpr int64_t kMarginBytes = 4096;
constexpr int32_t kSeveralCores = -1;
constexpr uintptr_t kLineBytes = 64;

std::vector<Array> allocations;

Array new_array(Space space, int64_t bytes) {
  const int64_t rounded = (bytes + kMarginBytes - 1) / kMarginBytes * kMarginBytes;
  auto* const memory = static_cast<char*>(std::aligned_alloc(256, rounded + 2 * kMarginBytes));
  const int64_t count = bytes / kCellBytes + 1;
  auto* const cells = static_cast<Use*>(std::calloc(kUseKinds * count, sizeof(Use)));
  if (memory == nullptr || cells == nullptr) fail("this machine has no room for %ld bytes", bytes);
  std::memset(memory + kMarginBytes, 0xff, bytes);
  return {space, memory + kMarginBytes, bytes, {cells, cells + count, cells + 2 * count}, {}};
}

Array* find_in(std::vector<Array>& arrays, const void* address) {
  for (Array& array : arrays) {
    const uintptr_t distance = reinterpret_cast<uintptr_t>(address) -
                               reinterpret_cast<uintptr_t>(array.start) + kMarginBytes;
    if (distance < static_cast<uintptr_t>(array.bytes + 2 * kMarginBytes)) return &array;
  }
  return nullptr;
}

Array* find(const void* address) {
  Array* array = find_in(running->own.all, address);
  if (array == nullptr && running->cluster != nullptr)
    array = find_in(running->cluster->all, address);
  return array != nullptr ? array : find_in(allocations, address);
}

/// Cells from `begin` to `end`.
void use_own(Array& array, int64_t begin, int64_t end, Pipe pipe, bool writes) {
  const uint32_t* const seen = running->pipes[pipe].seen;
  bool is_settled = true;
  for (int other = 0; other < kPipes; ++other) is_settled &= array.last_uses[other] <= seen[other];
  for (int kind = kWrite; !is_settled && kind < (writes ? kUseKinds : kWrite + 1); ++kind) {
    for (const Use* use = array.cells[kind] + begin; use < array.cells[kind] + end; ++use) {
      if (use->when <= seen[use->who]) continue;
      fail("%s %s %s that %s may still be %s: a sync is missing", kVendor.pipes[pipe],
           writes ? "overwrites" : "reads", kVendor.spaces[array.space], kVendor.pipes[use->who],
           kind == kWrite ? "writing" : "reading");
    }
  }
  Use* const cells = array.cells[writes ? kWrite : pipe >= kLoad ? kCopyingRead : kComputingRead];
  std::fill(cells + begin, cells + end, Use{seen[pipe], pipe});
  array.last_uses[pipe] = seen[pipe];
}

/// Neighbouring results of two cores may share a cell, unless one of them `fills` it.
void use_common(Array& array, int64_t cell, bool writes, bool fills) {
  const Use now = {array.space == kShared ? running->cluster_epoch : running->card_epoch,
                   running->name};
  const auto is_foreign = [&](Use use) { return use.when == now.when && use.who != now.who; };
  Use& write = array.cells[kWrite][cell];
  Use& read = array.cells[kComputingRead][cell];
  if (is_foreign(writes ? read : write)) {
    fail("it %s %s that another core may still be %s: a barrier is missing",
         writes ? "overwrites" : "reads", kVendor.spaces[array.space],
         writes ? "reading" : "writing");
  }
  if (writes && fills && is_foreign(write))
    fail("two cores write the same bytes of %s", kVendor.spaces[array.space]);
  Use& use = writes ? write : read;
  use = {now.when, is_foreign(use) ? kSeveralCores : now.who};
}

void use_bytes(Array& array, Pipe pipe, const char* start, int64_t bytes, bool writes) {
  const int64_t first = start - array.start;
  const int64_t last = first + bytes;
  if (first < 0 || last > array.bytes) {
    fail("%s overflow: bytes %ld to %ld of an array of %ld", kVendor.spaces[array.space], first,
         last, array.bytes);
  }
  if (array.space == kMain) totals.main_bytes[writes ? 1 : 0] += bytes;
  const int64_t end = (last + kCellBytes - 1) / kCellBytes;
  if (array.space == kLocal || array.space == kWeights)
    return use_own(array, first / kCellBytes, end, pipe, writes);
  for (int64_t cell = first / kCellBytes; cell < end; ++cell)
    use_common(array, cell, writes, cell * kCellBytes >= first && (cell + 1) * kCellBytes <= last);
}

void use_scalar(const void* address, int64_t bytes, bool writes) {
  constexpr double kNearNs = 2;
  constexpr double kFarNs = 10;
  Array* const array = running != nullptr ? find(address) : nullptr;
  if (array == nullptr) return;  // The stack.
  if (array->space == kWeights) fail("a scalar cannot reach %s", kVendor.spaces[kWeights]);
  if (array->space == kLocal && kVendor.scalars_are_ordered) drain(kVector);
  if (array->space == kMain && writes && kVendor.caches_scalars)
    running->dirty_lines.push_back(reinterpret_cast<uintptr_t>(address) / kLineBytes);
  ++totals.scalar_work;
  issue(kScalar, array->space == kLocal ? kNearNs : kFarNs);
  use_bytes(*array, kScalar, static_cast<const char*>(address), bytes, writes);
}

}  // namespace

void Arrays::clear() {
  for (const Array& array : all) {
    std::free(array.start - kMarginBytes);
    std::free(array.cells[0]);
  }
  all.clear();
}

void* allocate(int64_t bytes) { return allocations.emplace_back(new_array(kMain, bytes)).start; }

void require_on_card(const void* start, int64_t bytes) {
  const Array* const array = find_in(allocations, start);
  if (array == nullptr || start < array->start ||
      static_cast<const char*>(start) + bytes > array->start + array->bytes)
    fail("a copy of %ld bytes does not lie in one allocation on the card", bytes);
}

void* declare(Space space, int64_t bytes) {
  Arrays* const owner = space == kShared ? running->cluster : &running->own;
  if (owner == nullptr) fail("only Union tasks have %s", kVendor.spaces[space]);
  if (space == kShared && running->shared_declared++ < owner->all.size())
    return owner->all[running->shared_declared - 1].start;
  int64_t total = bytes;
  for (const Array& array : owner->all) total += array.space == space ? array.bytes : 0;
  const int64_t capacity = space == kLocal     ? kChip.local_bytes
                           : space == kWeights ? kChip.weight_bytes
                                               : kChip.shared_bytes;
  // The cube keeps a copy for each of its vector cores.
  if (space == kWeights && running->task.cores == kMixed) total *= 2;
  if (total > capacity)
    fail("%s overflow: %ld bytes are declared, of %ld", kVendor.spaces[space], total, capacity);
  return owner->all.emplace_back(new_array(space, bytes)).start;
}

void touch(Pipe pipe, const Rows& rows, bool writes) {
  Array* const array = find(rows.start);
  if (array == nullptr || array->space != rows.space)
    fail("an operand of %s is not in %s", kVendor.pipes[pipe], kVendor.spaces[rows.space]);
  for (int64_t row = 0; row < rows.count; ++row)
    use_bytes(*array, pipe, static_cast<const char*>(rows.start) + row * rows.stride, rows.bytes,
              writes);
}

void write_back(const void* line) {
  std::vector<uintptr_t>& lines = running->dirty_lines;
  lines.erase(
      std::remove(lines.begin(), lines.end(), reinterpret_cast<uintptr_t>(line) / kLineBytes),
      lines.end());
}

void require_aligned(const char* what, const void* address, int64_t bytes, int64_t unit) {
  if (reinterpret_cast<uintptr_t>(address) % unit != 0)
    fail("%s is misaligned: its address must be a multiple of %ld", what, unit);
  if (bytes % unit != 0)
    fail("%s is misaligned: %ld bytes are no multiple of %ld", what, bytes, unit);
}

}  // namespace sim

// What code built with -fsanitize=thread calls.
#define SIM_SCALAR_HOOKS(size)                                                               \
  void __tsan_read##size(void* address) { sim::use_scalar(address, size, false); }           \
  void __tsan_write##size(void* address) { sim::use_scalar(address, size, true); }           \
  void __tsan_unaligned_read##size(void* address) { sim::use_scalar(address, size, false); } \
  void __tsan_unaligned_write##size(void* address) { sim::use_scalar(address, size, true); }

extern "C" {
SIM_SCALAR_HOOKS(1)
SIM_SCALAR_HOOKS(2)
SIM_SCALAR_HOOKS(4)
SIM_SCALAR_HOOKS(8)
SIM_SCALAR_HOOKS(16)
void __tsan_read_range(void* address, size_t bytes) { sim::use_scalar(address, bytes, false); }
void __tsan_write_range(void* address, size_t bytes) { sim::use_scalar(address, bytes, true); }
void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return std::memcpy(to, from, bytes);
}
void* __tsan_memset(void* to, int value, size_t bytes) { return std::memset(to, value, bytes); }
void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
}
