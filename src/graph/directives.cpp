#include "graph/directives.h"

#include <algorithm>
#include <set>

namespace tw {
namespace {

bool has_right_operands(const Directive& step) {
  const size_t count = step.loops.size();
  switch (step.kind) {
    case Directive::Kind::Split:
      return count == 1 && step.factor > 1 && step.factor <= kLargestSplitFactor;
    case Directive::Kind::Fuse: return count > 1;
    case Directive::Kind::StageOperand: return count == 1;
    default: return true;
  }
}

std::string text_of_place(const SourcePlace& place) {
  return cat(quote(place.position), ' ', quote(place.before), ' ', quote(place.after));
}

}  // namespace

bool is_well_formed(const UserSchedule& schedule, size_t variables) {
  std::set<int> loops;
  std::set<int> settled;  // Unrolled, vectorised, bound or staged: no later step may split them.
  int made = 0;
  const auto make = [&](size_t count) {
    while (count-- > 0) loops.insert(made++);
  };
  make(variables);
  for (const Directive& step : schedule.steps) {
    const std::set<int> named(step.loops.begin(), step.loops.end());
    if (!has_right_operands(step) || named.size() != step.loops.size() ||
        !std::ranges::includes(loops, named)) {
      return false;
    }
    if (step.kind > Directive::Kind::Reorder) settled.insert(named.begin(), named.end());
    if (step.kind >= Directive::Kind::Reorder) continue;
    for (const int loop : named) loops.erase(loop);
    make(step.kind == Directive::Kind::Split ? 2 : 1);
  }
  return made == std::ssize(schedule.loop_names) && std::ranges::includes(loops, settled);
}

void append(std::string& out, const UserSchedule& schedule) {
  std::vector<std::string> names = schedule.loop_names;
  std::ranges::transform(names, names.begin(), quote);
  out += cat("schedule ", kScheduleTargetNames[static_cast<size_t>(schedule.target)], ' ', names,
             ' ', text_of_place(schedule.place), " {");
  for (const Directive& step : schedule.steps) {
    out += cat(&step == schedule.steps.data() ? "" : ", ",
               kDirectiveNames[static_cast<size_t>(step.kind)], ' ', step.loops, ' ', step.factor,
               ' ', step.reads, ' ', text_of_place(step.place));
  }
  out += '}';
}

}  // namespace tw
