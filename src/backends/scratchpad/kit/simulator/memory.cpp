// Capacity, bounds, alignment, and uses that nothing has ordered.

#include <cstdlib>
#include <cstring>

#include "state.h"

namespace sim {
namespace {

/// A scalar that strays this far from an array still counts as that array's.
constexpr int64_t kMarginBytes = 4096;
constexpr int32_t kSeveralCores = -1;

std::vector<Array> allocations;

Array new_array(Space space, int64_t bytes) {
  const int64_t rounded = (bytes + kMarginBytes - 1) / kMarginBytes * kMarginBytes;
  auto* const memory = static_cast<char*>(std::aligned_alloc(128, rounded + 2 * kMarginBytes));
  auto* const cells = static_cast<Cell*>(std::calloc(bytes / kCellBytes + 1, sizeof(Cell)));
  if (memory == nullptr || cells == nullptr) fail("this machine has no room for %ld bytes", bytes);
  std::memset(memory + kMarginBytes, 0xff, bytes);
  return {space, memory + kMarginBytes, bytes, cells};
}

const Array* find_in(const std::vector<Array>& arrays, const void* address) {
  for (const Array& array : arrays) {
    const uintptr_t distance = reinterpret_cast<uintptr_t>(address) -
                               reinterpret_cast<uintptr_t>(array.start) + kMarginBytes;
    if (distance < static_cast<uintptr_t>(array.bytes + 2 * kMarginBytes)) return &array;
  }
  return nullptr;
}

const Array* find(const void* address) {
  const Array* array = find_in(running->own.all, address);
  if (array == nullptr && running->cluster != nullptr)
    array = find_in(running->cluster->all, address);
  return array != nullptr ? array : find_in(allocations, address);
}

void use_own(Cell& cell, Space space, Pipe pipe, bool writes) {
  const uint32_t* const seen = running->pipes[pipe].seen;
  const auto require_done = [&](Use use, const char* doing) {
    if (use.when <= seen[use.who]) return;
    fail("%s %s %s that %s may still be %s: a sync is missing", kVendor.pipes[pipe],
         writes ? "overwrites" : "reads", kVendor.spaces[space], kVendor.pipes[use.who], doing);
  };
  require_done(cell.write, "writing");
  if (writes) {
    for (const Use read : cell.reads) require_done(read, "reading");
  }
  (writes ? cell.write : cell.reads[pipe >= kLoad ? 1 : 0]) = {seen[pipe], pipe};
}

void use_common(Cell& cell, Space space, bool writes) {
  const Use now = {space == kShared ? running->cluster_epoch : running->card_epoch, running->name};
  const auto is_foreign = [&](Use use) { return use.when == now.when && use.who != now.who; };
  // Neighbouring results of two cores may share a cell of main memory.
  if (writes ? is_foreign(cell.reads[0]) : is_foreign(cell.write)) {
    fail("it %s %s that another core may still be %s: a barrier is missing",
         writes ? "overwrites" : "reads", kVendor.spaces[space], writes ? "reading" : "writing");
  }
  Use& use = writes ? cell.write : cell.reads[0];
  use = {now.when, is_foreign(use) ? kSeveralCores : now.who};
}

void use_bytes(const Array& array, Pipe pipe, const char* start, int64_t bytes, bool writes) {
  const int64_t first = start - array.start;
  if (first < 0 || first + bytes > array.bytes) {
    fail("%s overflow: bytes %ld to %ld of an array of %ld", kVendor.spaces[array.space], first,
         first + bytes, array.bytes);
  }
  if (array.space == kMain) totals.main_bytes[writes ? 1 : 0] += bytes;
  for (int64_t cell = first / kCellBytes; cell * kCellBytes < first + bytes; ++cell) {
    if (array.space == kLocal || array.space == kWeights) {
      use_own(array.cells[cell], array.space, pipe, writes);
    } else {
      use_common(array.cells[cell], array.space, writes);
    }
  }
}

void use_scalar(const void* address, int64_t bytes, bool writes) {
  constexpr double kNearNs = 2;
  constexpr double kFarNs = 10;
  const Array* const array = running != nullptr ? find(address) : nullptr;
  if (array == nullptr) return;  // The stack.
  if (array->space == kWeights) fail("a scalar cannot reach %s", kVendor.spaces[kWeights]);
  if (array->space == kLocal && kVendor.scalars_are_ordered) drain(kVector);
  issue(kScalar, array->space == kLocal ? kNearNs : kFarNs);
  use_bytes(*array, kScalar, static_cast<const char*>(address), bytes, writes);
}

}  // namespace

void Arrays::clear() {
  for (const Array& array : all) {
    std::free(array.start - kMarginBytes);
    std::free(array.cells);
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
  if (total > capacity)
    fail("%s overflow: %ld bytes are declared, of %ld", kVendor.spaces[space], total, capacity);
  return owner->all.emplace_back(new_array(space, bytes)).start;
}

void touch(Pipe pipe, const Rows& rows, bool writes) {
  const Array* const array = find(rows.start);
  if (array == nullptr || array->space != rows.space)
    fail("an operand of %s is not in %s", kVendor.pipes[pipe], kVendor.spaces[rows.space]);
  for (int64_t row = 0; row < rows.count; ++row)
    use_bytes(*array, pipe, static_cast<const char*>(rows.start) + row * rows.stride, rows.bytes,
              writes);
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
