#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "plan/place.h"
#include "plan/ranges/outline.h"

namespace tw {

/// A plan whose extents and offsets are formulas. It is right for every value of the sizes, and for
/// any number of workers. Immutable.
///
/// It is a list of units. A unit of one kernel may be cut into any tiles. A unit of several is a
/// chain: each task takes some of its shares through all of its kernels. Every task of a unit waits
/// for every task of the units in its `waits`.
struct RangePlan {
  /// Memory that holds several tensors, one after another. It is as large as the largest.
  struct Room {
    std::vector<Formula> bytes;
    bool by_share = false;  ///< It holds only one task's shares of its tensors.

    [[nodiscard]] int64_t size(std::span<const int64_t> values) const {
      int64_t largest = 0;
      for (const Formula tenant : bytes) largest = std::max(largest, values[tenant]);
      return largest;
    }
  };

  /// A place, to which binding adds the offset of its room.
  struct Address {
    Place place;
    int room = -1;      ///< Of the arena, or of its unit's scratch.
    Formula bytes = 0;  ///< Of the whole tensor.
    int source = -1;    ///< The unit that wrote what is read here, if that is another.
  };

  struct Unit {
    int begin = 0;  ///< Entries of the outline.
    int end = 0;
    std::vector<Formula> shares;  ///< It can be cut into any common divisor of these.
    std::vector<int> waits;       ///< Earlier units, latest first.
    std::vector<Room> scratch;
    bool awaited = false;
  };

  std::vector<Unit> units;
  std::vector<Room> arena;
  std::vector<Address> addresses;    ///< One for each operand of each entry.
  std::vector<int> first_addresses;  ///< For each entry, and one more for the end.

  [[nodiscard]] std::span<const Address> addresses_of(int entry) const {
    return std::span(addresses).subspan(first_addresses[entry],
                                        first_addresses[entry + 1] - first_addresses[entry]);
  }
};

/// What a unit waits for beyond the results that it reads.
enum class Overlap : uint8_t {
  None,  ///< For the unit before it.
  /// For the earlier users of its rooms. A small tensor gets a new room if that wait would
  /// lengthen the critical path.
  SmallUnits,
  All,  ///< The same, for a tensor of any size.
};

/// Gives each tensor a room, and each unit its waits, in time linear in the segment. `ends` has the
/// end of each unit among the outline's entries.
[[nodiscard]] RangePlan make_range_plan(const Segment& segment, std::span<const KernelInfo> kernels,
                                        const Outline& outline, std::span<const int> ends,
                                        Overlap overlap);

/// Proves, for all sizes at once and from the kernels' own subscripts, what `check_plan` proves for
/// one. Throws InternalError if it cannot.
void check_range_plan(const RangePlan& plan, const Segment& segment,
                      std::span<const KernelInfo> kernels, const Outline& outline);

}  // namespace tw
