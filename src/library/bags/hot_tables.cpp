#include "library/bags/hot_tables.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/background.h"
#include "base/file_mappings.h"

namespace tw::library {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int kCollapseAdvice = 25;  // MADV_COLLAPSE of Linux 6.1, which older headers lack.

// Guesses.
constexpr int64_t kSmallestHotTable = 8 << 20;  // The TLB reaches all of a smaller one.
constexpr int64_t kBytesForEachLookup = 1024;   // By then most pages have been read.
constexpr int64_t kBytesOfOneJob = 1 << 30;

/// No byte changes, so it does no harm if the table is unmapped meanwhile.
void regroup_cached_pages(const std::byte* begin, int64_t bytes) {
  std::vector<unsigned char> cached(kHugePageBytes / sysconf(_SC_PAGESIZE));
  const auto misalignment =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(begin) % kHugePageBytes);
  for (int64_t offset = -misalignment; offset < bytes; offset += kHugePageBytes) {
    void* const page = const_cast<std::byte*>(begin + offset);
    if (is_in_mapped_file(begin + offset) && mincore(page, kHugePageBytes, cached.data()) == 0 &&
        std::ranges::all_of(cached, [](unsigned char flags) { return (flags & 1) != 0; })) {
      madvise(page, kHugePageBytes, MADV_NORMAL);  // Undoes `map_in_small_pieces`.
      madvise(page, kHugePageBytes, kCollapseAdvice);
    }
  }
}

}  // namespace

void HotTables::note_lookups(int64_t count, FunctionRef<Tables()> list_tables) {
  const int64_t needed = lookups_needed_.load(std::memory_order_relaxed);
  if (needed == INT64_MAX || lookups_.fetch_add(count, std::memory_order_relaxed) < needed) return;
  const int64_t done = regrouped_bytes_;
  Tables parts;
  int64_t total = 0;
  for (const std::span<const std::byte> table : list_tables()) {
    const int64_t bytes = std::ssize(table);
    if (bytes < kSmallestHotTable || !is_in_mapped_file(table.data())) continue;
    const int64_t begin = std::max<int64_t>(done - total, 0);
    const int64_t end = std::min(done + kBytesOfOneJob - total, bytes);
    if (begin < end) parts.push_back(table.subspan(begin, end - begin));
    total += bytes;
  }
  const auto regroup = [parts] {
    for (const std::span<const std::byte> part : parts)
      regroup_cached_pages(part.data(), std::ssize(part));
  };
  if (parts.empty()) {
    lookups_needed_ = INT64_MAX;
    return;
  }
  if (needed > 0 && start_in_background(regroup)) regrouped_bytes_ = done + kBytesOfOneJob;
  lookups_needed_ = needed + total / kBytesForEachLookup;
}

}  // namespace tw::library
