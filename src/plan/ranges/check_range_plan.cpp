// The checker takes nothing from the outline but its order and its list of formulas.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "plan/ranges/range_plan.h"
#include "plan/ranges/shares.h"

namespace tw {
namespace {

class RangeChecker {
 public:
  RangeChecker(const RangePlan& plan, const Segment& segment, std::span<const KernelInfo> kernels,
               const Outline& outline)
      : plan_(plan),
        segment_(segment),
        kernels_(kernels),
        outline_(outline),
        writers_(writers_of(segment, kernels)) {}

  /// Replays the units in order. Since conflicting ones are shown to be ordered, every other order
  /// that the waits allow reads the same values.
  void run() {
    check_progress();
    for (unit_ = 0; unit_ < std::ssize(plan_.units); ++unit_) {
      std::erase_if(memory_, [](const auto& room) { return room.first.first == Place::kScratch; });
      for (int entry = unit().begin; entry < unit().end; ++entry) replay(entry);
    }
  }

 private:
  /// A base, and a room or -1.
  using Location = std::pair<int, int>;
  struct Contents {
    int tensor = -1;
    int writer = -1;
    std::vector<int> users;
  };

  const RangePlan::Unit& unit() const { return plan_.units[unit_]; }

  /// Every use runs once, a unit waits only for earlier ones, and the caller waits for the rest.
  void check_progress() const {
    std::set<int> uses;
    std::set<int> awaited;
    int next = 0;
    for (int index = 0; index < std::ssize(plan_.units); ++index) {
      const RangePlan::Unit& unit = plan_.units[index];
      TW_ASSERT(unit.begin == next, "unit ", index, " does not follow the one before");
      for (; next < unit.end; ++next) uses.insert(outline_.entries.at(next).use);
      for (const int earlier : unit.waits) {
        TW_ASSERT(earlier < index, "unit ", index, " waits for a later one");
        awaited.insert(earlier);
      }
    }
    TW_ASSERT(next == std::ssize(segment_.uses) && next == std::ssize(uses),
              "a kernel is not run once");
    for (int index = 0; index < std::ssize(plan_.units); ++index) {
      TW_ASSERT(plan_.units[index].awaited == awaited.contains(index), "nothing waits for unit ",
                index);
    }
  }

  bool waits_for(int earlier) const {
    std::set<int> frontier = {unit_};
    while (!frontier.empty() && !frontier.contains(earlier) && *frontier.rbegin() > earlier) {
      const std::vector<int>& waits = plan_.units[frontier.extract(--frontier.end()).value()].waits;
      frontier.insert(waits.begin(), waits.end());
    }
    return frontier.contains(earlier);
  }

  void replay(int entry) {
    const KernelUse& use = segment_.uses[outline_.entries[entry].use];
    std::set<Location> touched;
    for (const bool writing : {false, true}) {
      for (size_t i = 0; i < use.operands.size(); ++i) {
        const KernelInfo::Parameter& parameter = kernels_[use.kernel].parameters[i];
        const RangePlan::Address& address = plan_.addresses_of(entry)[i];
        const auto [tensor, first] = use.operands[i];
        const bool is_buffer = parameter.scratch_size.defined();
        if ((parameter.written || is_buffer) != writing) continue;
        if (!is_buffer && (tensor < 0 || writers_[tensor] < 0)) continue;
        TW_ASSERT(address.place.offset == first, "unit ", unit_, " has a stray address");
        const Location location{address.place.base, address.room};
        TW_ASSERT(touched.insert(location).second || !writing, "unit ", unit_,
                  " overwrites an operand of its own");
        check_room(address, is_buffer,
                   is_buffer ? parameter.scratch_size * parameter.element_bytes
                             : segment_.tensors[tensor].bytes);
        Contents& contents = memory_[location];
        writing ? write(tensor, location, contents) : read(tensor, contents);
        contents.users.push_back(unit_);
        if (!is_buffer && contents.writer == unit_ && unit().end - unit().begin > 1)
          check_shares(use, i);
      }
    }
  }

  void read(int tensor, const Contents& contents) const {
    TW_ASSERT(contents.tensor == tensor, "unit ", unit_, " reads tensor ", tensor,
              " where it is not");
    TW_ASSERT(waits_for(contents.writer), "units ", contents.writer, " and ", unit_, " race");
  }

  void write(int tensor, Location location, Contents& contents) const {
    // Only scratch is a task's own. Elsewhere the tasks of one unit would race with each other.
    for (const int user : contents.users) {
      TW_ASSERT(user == unit_ ? location.first == Place::kScratch : waits_for(user), "units ", user,
                " and ", unit_, " race");
    }
    contents = {tensor, unit_};
  }

  void check_room(const RangePlan::Address& address, bool is_buffer, Expr bytes) const {
    const bool in_scratch = address.place.base == Place::kScratch;
    TW_ASSERT(in_scratch || !is_buffer, "the tasks of unit ", unit_, " share a kernel's buffer");
    if (!in_scratch && address.place.base != Place::kArena) return;
    const RangePlan::Room& room = (in_scratch ? unit().scratch : plan_.arena).at(address.room);
    TW_ASSERT(outline_.formulas[address.bytes] == bytes &&
                  std::ranges::count(room.bytes, address.bytes) > 0 &&
                  room.by_share == (in_scratch && !is_buffer),
              "a room of unit ", unit_, " is too small");
  }

  /// In a chain, a task may touch only its own shares of what the chain writes.
  void check_shares(const KernelUse& use, size_t parameter) {
    const auto [tensor, first] = use.operands[parameter];
    const Expr bytes = segment_.tensors[tensor].bytes;
    const auto is_proved = [&](Formula shares) {
      const auto [proof, added] = proofs_.try_emplace(
          {use.kernel, parameter, first, outline_.tensor_bytes[tensor], shares});
      if (added) {
        proof->second = stays_in_share(kernels_[use.kernel], parameter, first, bytes,
                                       outline_.formulas[shares]);
      }
      return proof->second;
    };
    TW_ASSERT(std::ranges::any_of(unit().shares, is_proved), "a task of unit ", unit_,
              " touches another's share of tensor ", tensor);
  }

  const RangePlan& plan_;
  const Segment& segment_;
  std::span<const KernelInfo> kernels_;
  const Outline& outline_;
  std::vector<int> writers_;
  std::map<Location, Contents> memory_;
  std::map<std::tuple<int, size_t, int64_t, Formula, Formula>, bool> proofs_;
  int unit_ = 0;
};

}  // namespace

void check_range_plan(const RangePlan& plan, const Segment& segment,
                      std::span<const KernelInfo> kernels, const Outline& outline) {
  RangeChecker(plan, segment, kernels, outline).run();
}

}  // namespace tw
