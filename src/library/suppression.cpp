#include "library/suppression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <queue>

#include "library/elements.h"

namespace tw::library {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

std::vector<Box> read_boxes(const Tensor& boxes, int64_t batch) {
  const Elements<float> corners(boxes);
  std::vector<Box> result(boxes.dims()[1]);
  int64_t position = batch * boxes.dims()[1] * 4;
  for (Box& box : result) {
    for (int axis = 0; axis < 2; ++axis) {
      box.low[axis] = std::min(corners[position + axis], corners[position + axis + 2]);
      box.high[axis] = std::max(corners[position + axis], corners[position + axis + 2]);
    }
    position += 4;
  }
  return result;
}

float intersection_over_union(const Box& a, const Box& b) {
  if (a.area() <= 0 || b.area() <= 0) return 0;
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float low = std::max(a.low[axis], b.low[axis]);
    shared *= std::max(std::min(a.high[axis], b.high[axis]) - low, 0.0F);
  }
  return shared / (a.area() + b.area() - shared);
}

struct Limits {
  int64_t most;
  float overlap;
  float score;
  float sigma;
};

struct Candidate {
  float score;
  int64_t box;
  size_t compared = 0;  ///< How many kept boxes the score already accounts for.

  /// Of equal scores, the earlier box is the better.
  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score : box > other.box;
  }
};

std::vector<Candidate> keep_best(std::priority_queue<Candidate> queue,
                                 const std::vector<Box>& boxes, const Limits& limits) {
  std::vector<Candidate> kept;
  while (!queue.empty() && std::ssize(kept) < limits.most) {
    Candidate next = queue.top();
    queue.pop();
    const float before = next.score;
    bool alive = true;
    for (size_t k = kept.size(); alive && k-- > next.compared;) {
      const float overlap = intersection_over_union(boxes[next.box], boxes[kept[k].box]);
      if (limits.sigma > 0) next.score *= std::exp(-0.5F / limits.sigma * overlap * overlap);
      alive = limits.sigma > 0 ? next.score > limits.score : !(overlap > limits.overlap);
    }
    next.compared = kept.size();
    if (!alive) continue;
    if (next.score == before) {
      kept.push_back(next);
    } else {
      queue.push(next);
    }
  }
  return kept;
}

}  // namespace

void suppress_non_maxima(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const auto setting = [&](int input) { return static_cast<float>(inputs[input].float_at(0)); };
  const Limits limits = {inputs[2].int_at(0), setting(3), setting(4), setting(5)};
  const auto [batches, classes, count] = AroundAxis(inputs[1], 1);
  const Elements<float> scores(inputs[1]);

  std::vector<int64_t> rows;
  std::vector<float> final_scores;
  for (int64_t batch = 0; batch < batches && count > 0; ++batch) {
    const std::vector<Box> boxes = read_boxes(inputs[0], batch);
    for (int64_t kind = 0; kind < classes; ++kind) {
      std::priority_queue<Candidate> queue;
      for (int64_t box = 0; box < count; ++box) {
        const float score = scores[(batch * classes + kind) * count + box];
        if (score > limits.score) queue.push({score, box});
      }
      for (const Candidate& kept : keep_best(std::move(queue), boxes, limits)) {
        rows.insert(rows.end(), {batch, kind, kept.box});
        final_scores.push_back(kept.score);
      }
    }
  }
  outputs[0].reset(DType::I64, Dims{std::ssize(final_scores), 3});
  outputs[1].reset(DType::F32, Dims{std::ssize(final_scores)});
  std::ranges::copy(rows, outputs[0].as<int64_t>().begin());
  std::ranges::copy(final_scores, outputs[1].as<float>().begin());
}

}  // namespace tw::library
