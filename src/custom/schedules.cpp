#include "custom/schedules.h"

#include <algorithm>
#include <map>
#include <set>

#include "expr/traverse.h"

namespace tw::custom {
namespace {

/// The loops that there are at one point of a schedule.
class LoopNames {
 public:
  explicit LoopNames(const Space& space) : all_(space.names) {
    for (int loop = 0; loop < std::ssize(all_); ++loop) {
      if (all_[loop] != kOtherAxes) current_[all_[loop]] = loop;
    }
  }

  [[nodiscard]] const std::vector<std::string>& all() const { return all_; }

  /// The loops that `step` names. Those that it makes then take the place of those that it ends.
  std::vector<int> follow(const StepSyntax& step) {
    using enum Directive::Kind;
    const bool marks = step.kind > Reorder && step.kind < StageOperand;
    std::vector<int> loops;
    for (const Word& name : step.loops) {
      const int loop = find(name);
      if (std::ranges::count(loops, loop) > 0)
        throw Mistake{name.at, cat(quote(name.text), " is named twice"), "name it once"};
      if ((step.kind < Reorder && used_.contains(loop)) ||
          (marks && !marked_.insert(loop).second)) {
        throw Mistake{name.at, cat("an earlier step has given ", quote(name.text), " its role"),
                      "split and fuse first, and then unroll, vectorize or bind each loop once"};
      }
      if (step.kind > Reorder) used_.insert(loop);
      loops.push_back(loop);
    }
    if (step.kind >= Reorder) return loops;
    for (const Word& name : step.loops) current_.erase(name.text);
    for (const Word& name : step.new_loops) {
      if (!current_.emplace(name.text, all_.size()).second)
        throw Mistake{name.at, cat("there is a loop ", quote(name.text), " already"),
                      "choose another name"};
      all_.push_back(name.text);
    }
    return loops;
  }

 private:
  [[nodiscard]] int find(const Word& name) const {
    if (const auto found = current_.find(name.text); found != current_.end()) return found->second;
    std::string list;
    for (const auto& [known, loop] : current_) list += cat(list.empty() ? "" : ", ", known);
    throw Mistake{name.at, cat("there is no loop ", quote(name.text), " at this step"),
                  list.empty() ? "name the tensor's indices" : "the loops are " + list};
  }

  std::vector<std::string> all_;
  std::map<std::string, int> current_;
  std::set<int> marked_;  ///< Unrolled, vectorized or bound.
  std::set<int> used_;    ///< Those, and the loops that stage something.
};

void resolve_staging(const StepSyntax& step, const Statement& statement, Expr body,
                     const Evaluator& evaluator, Directive& directive) {
  const Word& name = step.tensor;
  if (name.text == statement.name.text) {
    if (!step.loops.empty())
      throw Mistake{step.loops[0].at, "a result is staged when its reduction ends",
                    cat("write: stage ", name.text)};
    directive.kind = Directive::Kind::StageResult;
    return;
  }
  const ValueId tensor = evaluator.tensor(name).id();
  if (step.loops.empty())
    throw Mistake{name.at, "an operand is staged at a loop",
                  cat("write: stage ", name.text, " at LOOP")};
  for (const Expr read : loads_in(body)) {
    if (read.id() == tensor) directive.reads.push_back(read.vars());
  }
  if (directive.reads.empty()) {
    throw Mistake{name.at, cat(quote(statement.name.text), " does not read ", quote(name.text)),
                  "stage a tensor that it reads"};
  }
}

}  // namespace

UserSchedule resolve_schedule(const ScheduleSyntax& schedule, const Statement& statement,
                              const Space& space, Expr body, const Evaluator& evaluator,
                              const SourceText& source) {
  LoopNames loops(space);
  UserSchedule result{.target = schedule.target, .place = source.place(schedule.at)};
  for (const StepSyntax& step : schedule.steps) {
    Directive directive{step.kind, loops.follow(step), step.factor, {}, source.place(step.at)};
    if (step.kind == Directive::Kind::StageOperand)
      resolve_staging(step, statement, body, evaluator, directive);
    result.steps.push_back(std::move(directive));
  }
  result.loop_names = loops.all();
  TW_ASSERT(is_well_formed(result, space.names.size()));
  return result;
}

}  // namespace tw::custom
