#pragma once

#include <array>
#include <vector>

#include "library/definition.h"
#include "library/tree_scan.h"

namespace tw::library {

/// The call `forest` of forest.h.
///
/// A block of samples is turned into keys once, and then goes through the trees. A small tree is
/// scanned (tree_scan.h). Large trees, and few samples, are *walked*: many pairs of a sample and a
/// tree take one step in turn, so that their loads overlap, and each drops out at its leaf.
class ForestRunner : public Prepared {
 public:
  ForestRunner(const LibraryCall& call, Inputs tables, VectorSet vectors = widest_vector_set());
  void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const override;

  [[nodiscard]] static Tasks tasks(const LibraryCall& call, InputShapes shapes);

 private:
  /// A position in `splits_`, or for a leaf the complement of that of its first vote.
  using Link = int32_t;
  struct Split {
    KeyTest test;
    std::array<Link, 2> next;  ///< If the test fails, and if it holds.
  };
  struct Tree {
    Link root = 0;
    int32_t first_leaf = 0;  ///< Where a scan starts.
    int32_t first_step = 0;
    int32_t steps = 0;
    int32_t fewest_scanned = 0;  ///< Fewer samples are walked.
  };
  struct Workspace;

  ForestRunner(const ForestSettings& settings, const Forest& forest, VectorSet vectors);
  Link add_leaf(const Forest& forest, const ForestNode& leaf);
  void plan_scans();

  /// Sets `work.leaves[tree * kPitch + row]`.
  template <int64_t kPitch>
  void find_leaves(std::span<const Tree> trees, int64_t rows, Workspace& work) const;
  void count_votes(const Link* leaves, int64_t trees, int64_t pitch, int64_t rows,
                   double* totals) const;
  template <int64_t kPitch>
  void run_block(const Tensor& samples, int64_t first, int64_t rows, double* totals) const;

  ForestSettings settings_;
  VectorSet vectors_;
  ForestKeys keys_;
  std::vector<Tree> trees_;
  std::vector<Split> splits_;
  std::vector<ScanStep> steps_;
  // By vote. Every leaf has one at least, and the target of its last is complemented.
  std::vector<double> weights_;
  std::vector<int32_t> targets_;
  bool is_plain_sum_ = false;  ///< Of one vote from each tree, for the only target.
};

}  // namespace tw::library
