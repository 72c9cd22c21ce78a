#include "plan/tiers/integer_program.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/process.h"
#include "expr/interval.h"

namespace tw {
namespace {

/// The most steps between a transfer and the use that it serves. A guess.
constexpr int kReach = 4;
/// Times and sizes are scaled to about this, where a solver's tolerances are harmless.
constexpr double kScale = 1e4;

/// The yes-or-no variables, one for each tensor and step. They are named by these letters.
enum Decision : char {
  kHeld = 'h',
  kLoad = 'l',
  kPrefetch = 'p',
  kRecompute = 'r',
  kStoreBeside = 's',
  kStoreAfter = 'a',
  kPinned = 'w',  ///< Of step 0 only.
};

/// A sum in the LP file format.
class LinearSum {
 public:
  /// A variable with no name is zero.
  LinearSum& add(const std::string& variable, double factor = 1) {
    if (!variable.empty() && factor != 0)
      text_ += cat(factor < 0 ? "\n  - " : "\n  + ", std::abs(factor), ' ', variable);
    return *this;
  }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

class TierProgram {
 public:
  TierProgram(const TierProblem& problem, double typical_ns)
      : problem_(problem),
        users_(problem.users()),
        writers_(problem.writers()),
        per_ns_(kScale / std::max(typical_ns, 1.0)),
        per_byte_(kScale / static_cast<double>(std::max<int64_t>(problem.capacity, 1))) {
    for (int tensor = 0; tensor < problem.tensor_count(); ++tensor) {
      const TierTensor& about = problem.tensors[tensor];
      const int first = users_[tensor].front() - (about.starts_in_slow_memory() ? kReach : 0);
      int last = users_[tensor].back() + (about.kind == TierTensor::Kind::Output ? kReach : 0);
      for (const int reader : users_[tensor]) {
        const std::vector<int>& writes = problem.steps[reader].writes;
        if (writes.size() == 1) last = std::max(last, users_[writes[0]].back());
      }
      windows_.push_back(Interval{first, last + 1}.within({0, problem.step_count()}));
    }
  }

  [[nodiscard]] bool is_too_large() const {
    constexpr int64_t kMostCells = 20'000;  // Pairs of a tensor and a step. A guess.
    int64_t cells = 0;
    for (const Interval& window : windows_) cells += window.size();
    return cells > kMostCells;
  }

  std::string model() {
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) add_flow(tensor);
    for (int step = 0; step < problem_.step_count(); ++step) add_step(step);
    std::string binaries;
    for_each_variable(
        [&](Decision, int, int, const std::string& name) { binaries += name + '\n'; });
    return cat("Minimize\n total:", objective_.text(), "\nSubject To\n", constraints_, "Binaries\n",
               binaries, "End\n");
  }

  /// A plan in the form of CBC's solution files.
  [[nodiscard]] std::string as_solution(const TierPlan& plan) const {
    std::string text = "Feasible - objective value 0\n";
    int row = 0;
    for_each_variable([&](Decision decision, int tensor, int step, const std::string& name) {
      text += cat(row++, ' ', name, ' ', decides(plan[step][tensor], decision) ? 1 : 0, '\n');
    });
    return text;
  }

  [[nodiscard]] TierPlan as_plan(const std::string& solution) const {
    std::set<std::string> chosen;
    std::istringstream lines(solution);
    for (std::string line; std::getline(lines, line);) {
      int row = 0;
      std::string name;
      double value = 0;
      if (std::istringstream(line) >> row >> name >> value && value > 0.5) chosen.insert(name);
    }
    TierPlan plan(problem_.steps.size(), std::vector<TierMove>(problem_.tensors.size()));
    for (int step = 0; step < problem_.step_count(); ++step) {
      for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) {
        const auto is = [&](Decision decision) {
          return chosen.contains(variable(decision, tensor, step));
        };
        if (!chosen.contains(held(tensor, step))) continue;
        plan[step][tensor] = {step == writers_[tensor]                  ? Arrival::Written
                              : chosen.contains(held(tensor, step - 1)) ? Arrival::Kept
                              : is(kPrefetch)                           ? Arrival::Prefetched
                              : is(kRecompute)                          ? Arrival::Recomputed
                                                                        : Arrival::Loaded,
                              is(kStoreAfter)    ? Saving::After
                              : is(kStoreBeside) ? Saving::Overlapped
                                                 : Saving::None};
      }
    }
    return plan;
  }

 private:
  static bool decides(TierMove move, Decision decision) {
    switch (decision) {
      case kHeld: return move.arrival != Arrival::Absent;
      case kLoad: return move.arrival == Arrival::Loaded;
      case kPrefetch: return move.arrival == Arrival::Prefetched;
      case kRecompute: return move.arrival == Arrival::Recomputed;
      case kStoreBeside: return move.saving == Saving::Overlapped;
      case kStoreAfter: return move.saving == Saving::After;
      case kPinned: return move.arrival == Arrival::Kept;
    }
    return false;
  }

  [[nodiscard]] bool is_used(int tensor, int step) const {
    return std::ranges::binary_search(users_[tensor], step);
  }

  [[nodiscard]] bool is_open(Decision decision, int tensor, int step) const {
    if (decision == kPinned)
      return step == 0 && problem_.tensors[tensor].kind == TierTensor::Kind::Weights;
    if (!windows_[tensor].contains({step, step + 1})) return false;
    const int birth = writers_[tensor];
    switch (decision) {
      case kLoad: return step != birth;
      case kPrefetch: return !is_used(tensor, step);
      case kRecompute:
        return birth >= 0 && step > birth && is_used(tensor, step) &&
               problem_.steps[birth].writes.size() == 1;
      case kStoreBeside: return birth >= 0 && step > birth && step <= birth + kReach;
      case kStoreAfter: return step == birth;
      default: return true;
    }
  }

  /// Empty where the decision is ruled out.
  [[nodiscard]] std::string variable(Decision decision, int tensor, int step) const {
    return is_open(decision, tensor, step) ? cat(static_cast<char>(decision), tensor, '_', step)
                                           : "";
  }

  /// Outside its window a tensor is held only if it is pinned.
  [[nodiscard]] std::string held(int tensor, int step) const {
    return is_open(kHeld, tensor, step) ? variable(kHeld, tensor, step)
                                        : variable(kPinned, tensor, 0);
  }

  template <typename Body>
  void for_each_variable(const Body& body) const {
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) {
      if (is_open(kPinned, tensor, 0)) body(kPinned, tensor, 0, variable(kPinned, tensor, 0));
      for (auto step = static_cast<int>(windows_[tensor].begin); step < windows_[tensor].end;
           ++step) {
        for (const Decision decision :
             {kHeld, kLoad, kPrefetch, kRecompute, kStoreBeside, kStoreAfter}) {
          if (is_open(decision, tensor, step))
            body(decision, tensor, step, variable(decision, tensor, step));
        }
      }
    }
  }

  void require(const LinearSum& sum, const char* relation, double bound) {
    if (!sum.text().empty())
      constraints_ += cat(" c", rows_++, ':', sum.text(), ' ', relation, ' ', bound, '\n');
  }

  /// 1 if the tensor is held, and has not come in one of these ways.
  [[nodiscard]] LinearSum held_unless(int tensor, int step,
                                      std::initializer_list<Decision> ways) const {
    LinearSum sum;
    sum.add(held(tensor, step));
    for (const Decision way : ways) sum.add(variable(way, tensor, step), -1);
    return sum;
  }

  void add_flow(int tensor) {
    const TierTensor& about = problem_.tensors[tensor];
    const std::string pinned = variable(kPinned, tensor, 0);
    LinearSum saved;
    for (auto step = static_cast<int>(windows_[tensor].begin); step < windows_[tensor].end;
         ++step) {
      const auto of = [&](Decision decision) { return variable(decision, tensor, step); };
      const LinearSum kept = held_unless(tensor, step, {kLoad, kPrefetch, kRecompute});
      if (is_used(tensor, step)) require(LinearSum().add(of(kHeld)), "=", 1);
      if (!pinned.empty()) require(LinearSum().add(of(kHeld)).add(pinned, -1), ">=", 0);
      if (step != writers_[tensor]) {
        require(LinearSum(kept).add(held(tensor, step - 1), -1), "<=", 0);
        require(LinearSum(kept).add(of(kStoreBeside), -1), ">=", 0);
      }
      if (step != writers_[tensor] && !about.starts_in_slow_memory())
        require(LinearSum(saved).add(of(kLoad), -1).add(of(kPrefetch), -1), ">=", 0);
      saved.add(of(kStoreBeside)).add(of(kStoreAfter));
      if (!is_open(kRecompute, tensor, step)) continue;
      for (const int operand : problem_.steps[writers_[tensor]].reads)
        require(held_unless(operand, step, {kPrefetch, kRecompute}).add(of(kRecompute), -1),
                ">=", 0);
    }
    if (about.kind == TierTensor::Kind::Output) require(saved, ">=", 1);
  }

  void add_step(int step) {
    const std::string time = cat('t', step);
    LinearSum bytes;
    LinearSum computing = LinearSum().add(time);
    LinearSum moving = LinearSum().add(time);
    objective_.add(time);
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) {
      const auto of = [&](Decision decision) { return variable(decision, tensor, step); };
      const auto size = static_cast<double>(problem_.tensors[tensor].bytes);
      const double load = size * problem_.load_ns_per_byte * per_ns_;
      const double store = size * problem_.store_ns_per_byte * per_ns_;
      bytes.add(held(tensor, step), size * per_byte_);
      objective_.add(of(kLoad), load).add(of(kStoreAfter), store);
      moving.add(of(kPrefetch), -load).add(of(kStoreBeside), -store);
      computing.add(of(kPrefetch), -load * problem_.contention)
          .add(of(kStoreBeside), -store * problem_.contention);
      if (!is_open(kRecompute, tensor, step)) continue;
      const TierStep& writer = problem_.steps[writers_[tensor]];
      bytes.add(of(kRecompute), static_cast<double>(writer.workspace_bytes) * per_byte_);
      objective_.add(of(kRecompute), writer.compute_ns * per_ns_);
    }
    const TierStep& own = problem_.steps[step];
    require(bytes,
            "<=", (static_cast<double>(problem_.capacity - own.workspace_bytes) + 0.5) * per_byte_);
    require(computing, ">=", own.compute_ns * per_ns_);
    require(moving, ">=", 0);
  }

  const TierProblem& problem_;
  std::vector<std::vector<int>> users_;
  std::vector<int> writers_;
  double per_ns_;
  double per_byte_;
  std::vector<Interval> windows_;  ///< For each tensor: the steps in which it may be of use.
  LinearSum objective_;
  std::string constraints_;
  int rows_ = 0;
};

/// Empty if there is none.
std::string solve_with_cbc(const std::string& model, const std::string& start, double seconds) {
  try {
    const ScratchFolder folder;
    const ProgramResult result = run_program(
        {environment_or("TILEWRIGHT_CBC", "cbc"), folder.write("tiers.lp", model), "mipstart",
         folder.write("start.txt", start), "preprocess", "off", "timeMode", "elapsed", "seconds",
         cat(seconds), "solve", "solution", folder.file("solution.txt")},
        2 * seconds + 1);
    return result.succeeded ? folder.read("solution.txt") : "";
  } catch (const UserError&) {
    return "";  // There is no room for the files.
  }
}

}  // namespace

std::optional<TierPlan> plan_optimally(const TierProblem& problem, const TierPlan& start,
                                       double seconds) {
  const double start_ns = time_of(problem, start).value();
  TierProgram program(problem, start_ns);
  if (program.is_too_large()) return std::nullopt;
  const std::string solution = solve_with_cbc(program.model(), program.as_solution(start), seconds);
  if (solution.empty()) return std::nullopt;
  TierPlan plan = program.as_plan(solution);
  return time_of(problem, plan).value_or(start_ns) < start_ns ? plan : start;
}

}  // namespace tw
