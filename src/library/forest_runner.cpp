#include "library/forest_runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

namespace tw::library {
namespace {

/// The pairs of a sample and a tree that are in flight together. A guess.
constexpr int64_t kPairsInFlight = 1024;
/// What a pair costs at one split of a walk. A guess.
constexpr int64_t kWalkCycles = 5;

/// What a walk costs for each sample. Trees are seldom balanced, so this allows two more levels.
int64_t walk_cycles(int64_t splits) {
  return kWalkCycles * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(splits)) + 2);
}

}  // namespace

struct ForestRunner::Workspace {
  struct Walker {
    Link at;
    int32_t pair;
  };

  /// Aligned, so that no vector of keys straddles two cache lines.
  Tensor keys;
  alignas(64) std::array<Link, kPairsInFlight> leaves;
  /// A round reads one list and writes the other, so no load has to wait for a store's address.
  std::array<std::array<Walker, kPairsInFlight>, 2> walkers;
};

ForestRunner::ForestRunner(const LibraryCall& call, Inputs tables, VectorSet vectors)
    : ForestRunner(read_forest_settings(call), read_forest(read_forest_settings(call), tables),
                   vectors) {}

ForestRunner::ForestRunner(const ForestSettings& settings, const Forest& forest, VectorSet vectors)
    : settings_(settings), vectors_(vectors), keys_(forest, settings.dtype) {
  std::vector<Link> links;
  std::vector<KeyTest> tests;
  for (const ForestNode& node : forest.nodes) {
    if (node.test == ForestNode::kLeaf) {
      links.push_back(add_leaf(forest, node));
      continue;
    }
    std::array<Link, 2> next = {links[node.if_true], links[node.if_false]};
    if (node.test == ForestNode::kMember) std::swap(next[0], next[1]);
    keys_.tests_of(forest, node, tests);
    for (const KeyTest& test : tests) {
      splits_.push_back({test, next});
      next[0] = static_cast<Link>(splits_.size()) - 1;
    }
    links.push_back(next[0]);
  }
  for (const int32_t root : forest.roots) trees_.push_back({links[root]});
  is_plain_sum_ = settings.aggregate == Aggregate::Sum && settings.targets == 1 &&
                  std::ranges::all_of(targets_, [](int32_t target) { return target < 0; });
  plan_scans();
}

ForestRunner::Link ForestRunner::add_leaf(const Forest& forest, const ForestNode& leaf) {
  const auto first = static_cast<int32_t>(weights_.size());
  for (int32_t vote = leaf.first; vote < leaf.first + leaf.count; ++vote) {
    weights_.push_back(forest.numbers[vote]);
    targets_.push_back(forest.targets[vote]);
  }
  if (leaf.count == 0) {
    weights_.push_back(identity_of(settings_.aggregate));
    targets_.push_back(0);
  }
  targets_.back() = ~targets_.back();
  return ~first;
}

/// A tree can be scanned if its splits are its own, and a sample that is held as a split's `from`
/// must be at that split: nothing else may lead to where a failed test does.
void ForestRunner::plan_scans() {
  const auto votes = std::ssize(weights_);
  std::vector<int32_t> parents(votes + splits_.size());
  std::vector<Link> first_leaves;
  const auto first_leaf = [&](Link link) { return link < 0 ? link : first_leaves[link]; };
  for (const Split& split : splits_) {
    first_leaves.push_back(first_leaf(split.next[0]));
    for (const Link link : split.next) ++parents[votes + link];
  }
  for (const Tree& tree : trees_) ++parents[votes + tree.root];

  Link unclaimed = 0;
  for (Tree& tree : trees_) {
    tree.first_leaf = first_leaf(tree.root);
    if (tree.root < 0) continue;
    tree.fewest_scanned = kScannedRows + 1;
    if (tree.root < unclaimed) continue;
    const Link first = std::exchange(unclaimed, tree.root + 1);
    const std::span<const Split> own = std::span(splits_).subspan(first, unclaimed - first);
    const bool is_scannable = std::ranges::all_of(own, [&](const Split& split) {
      return parents[votes + split.next[0]] == 1 &&
             std::ranges::all_of(split.next, [&](Link link) { return link < 0 || link >= first; });
    });
    const auto count = std::ssize(own);
    const auto repays = [&](int64_t rows) {
      return count * scan_cycles(vectors_, rows) < rows * walk_cycles(count);
    };
    if (!is_scannable || !repays(kScannedRows)) continue;
    for (tree.fewest_scanned = 2; !repays(tree.fewest_scanned);) ++tree.fewest_scanned;
    tree.first_step = static_cast<int32_t>(steps_.size());
    tree.steps = static_cast<int32_t>(count);
    for (auto split = own.rbegin(); split != own.rend(); ++split)
      steps_.push_back({split->test, first_leaf(split->next[0]), first_leaf(split->next[1])});
  }
}

template <int64_t kPitch>
void ForestRunner::find_leaves(std::span<const Tree> trees, int64_t rows, Workspace& work) const {
  const auto* const keys = reinterpret_cast<const int32_t*>(work.keys.data());
  Link* const leaves = work.leaves.data();
  Workspace::Walker* walking = work.walkers[0].data();
  Workspace::Walker* remaining = work.walkers[1].data();
  int64_t count = 0;
  for (int32_t pair = 0; const Tree& tree : trees) {
    if (tree.root < 0) {
      std::fill_n(leaves + pair, rows, tree.root);
    } else if (kPitch == 1) {
      walking[count++] = {tree.root, pair};
    } else if (rows >= tree.fewest_scanned) {
      scan_tree(vectors_, std::span(steps_).subspan(tree.first_step, tree.steps), tree.first_leaf,
                keys, rows, leaves + pair);
    } else {
      for (int32_t row = 0; row < rows; ++row) walking[count++] = {tree.root, pair + row};
    }
    pair += kPitch;
  }
  const Split* const splits = splits_.data();
  for (; count > 0; std::swap(walking, remaining)) {
    for (const auto [at, pair] : std::span(walking, std::exchange(count, 0))) {
      const Split& split = splits[at];
      const int32_t key = keys[split.test.column * kPitch + (pair & (kPitch - 1))];
      const Link next = split.next[(key & split.test.mask) > split.test.threshold ? 1 : 0];
      leaves[pair] = next;
      remaining[count] = {next, pair};
      count += next >= 0 ? 1 : 0;
    }
  }
}

void ForestRunner::count_votes(const Link* leaves, int64_t trees, int64_t pitch, int64_t rows,
                               double* totals) const {
  const double* const weights = weights_.data();
  if (is_plain_sum_) {
    for (int64_t row = 0; row < rows; ++row) {
      double total = totals[row];
      for (int64_t tree = 0; tree < trees; ++tree) total += weights[~leaves[tree * pitch + row]];
      totals[row] = total;
    }
    return;
  }
  const ForestSettings settings = settings_;
  for (int64_t tree = 0; tree < trees; ++tree) {
    for (int64_t row = 0; row < rows; ++row) {
      int32_t target = 0;
      for (int32_t vote = ~leaves[tree * pitch + row]; target >= 0; ++vote) {
        target = targets_[vote];
        double& total = totals[row * settings.targets + (target < 0 ? ~target : target)];
        total = with_vote(settings.aggregate, total, weights[vote]);
      }
    }
  }
}

template <int64_t kPitch>
void ForestRunner::run_block(const Tensor& samples, int64_t first, int64_t rows,
                             double* totals) const {
  thread_local const auto work = std::make_unique<Workspace>();
  if (const int64_t size = keys_.columns() * kPitch; work->keys.size() < size)
    work->keys = Tensor::zeros(DType::I32, {size});
  keys_.write(samples, first, rows, kPitch, reinterpret_cast<int32_t*>(work->keys.data()));
  for (std::span<const Tree> rest = trees_; !rest.empty();) {
    const int64_t count = std::min<int64_t>(std::ssize(rest), kPairsInFlight / kPitch);
    find_leaves<kPitch>(rest.first(count), rows, *work);
    count_votes(work->leaves.data(), count, kPitch, rows, totals);
    rest = rest.subspan(count);
  }
}

void ForestRunner::run(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) const {
  const Tensor& samples = inputs[kForestTables];
  if (samples.dtype() != settings_.dtype || samples.rank() != 2 ||
      samples.dims()[1] < keys_.features()) {
    throw UserError(cat("the trees read feature ", keys_.features() - 1, " of ", settings_.dtype,
                        " samples, and are given ", samples.dtype(), samples.dims()),
                    "check the shapes of the inputs, or compile the model again");
  }
  const int64_t rows = samples.dims()[0];
  outputs[0].reset(DType::F64, std::array{rows, settings_.targets});
  const std::span<double> totals = outputs[0].as<double>();
  std::ranges::fill(totals, identity_of(settings_.aggregate));
  for (int64_t first = 0; first < rows; first += kScannedRows) {
    const int64_t count = std::min(rows - first, kScannedRows);
    double* const own = &totals[first * settings_.targets];
    count == 1 ? run_block<1>(samples, first, count, own)
               : run_block<kScannedRows>(samples, first, count, own);
  }
}

Tasks ForestRunner::tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  constexpr double kTreeNs = 4;  // Measured on Ice Lake, for many samples and trees of 63 leaves.
  return {.row_axes = 1,
          .whole_inputs = {0, 1, 2, 3},
          .rows_per_tile = kScannedRows / 2,
          .row_ns = kTreeNs * static_cast<double>(shapes[0][0]),
          .element_ns = 1};
}

}  // namespace tw::library
