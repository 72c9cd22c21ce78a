#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "base/function_ref.h"

namespace tw::library {

/// Notices that tables in mapped files are much used, and then has Linux map them in huge pages.
///
/// Random rows of a large table are bound by misses in the TLB: 44 ns each on Ice Lake, against 29
/// with huge pages. The file's cached pages are regrouped where they lie, in the background, so
/// this takes no more memory and reads nothing from the disk. Where the kernel cannot, nothing
/// changes.
class HotTables {
 public:
  using Tables = std::vector<std::span<const std::byte>>;

  /// Safe to call from many threads. `list_tables` must give the same large ones each time.
  void note_lookups(int64_t count, FunctionRef<Tables()> list_tables);

 private:
  std::atomic<int64_t> lookups_ = 0;
  std::atomic<int64_t> lookups_needed_ = 0;
  std::atomic<int64_t> regrouped_bytes_ = 0;
};

}  // namespace tw::library
