#pragma once

#include "runtime/frame.h"

namespace tw {

/// One run of a CountedLoopStep. The body's segment writes each slice into its stack, and each
/// carried value into one of two buffers in turn, so iterations copy nothing and allocate nothing.
class Frame::CountedLoop {
 public:
  /// `spares` has a tensor for each carried value. It and `dims` are working space, which the
  /// caller keeps from one run to the next.
  CountedLoop(Frame& outer, Frame& body, const CountedLoopStep& loop, const Step& step,
              std::vector<Tensor>& spares, std::vector<Dims>& dims);

  void run();

 private:
  [[nodiscard]] Tensor& output(size_t position) { return outer_.slots_[step_.outputs[position]]; }
  [[nodiscard]] bool is_stacked(size_t carried) const;

  void skip();
  bool settle_sizes();
  void make_stack(size_t position, const Dims& slice);
  void pass_on();
  void point_results();
  void keep(size_t position, const Tensor& value);

  Frame& outer_;
  Frame& body_;
  const CountedLoopStep& loop_;
  const Step& step_;
  std::vector<Tensor>& spares_;
  std::vector<Dims>& dims_;  ///< For each output: the shape that the next iteration gives.
  Sizes& sizes_;
  size_t carried_;
  int64_t count_;
  int64_t started_ = 0;
  int64_t settled_at_ = 0;  ///< The iteration for which `dims_` was worked out.
};

}  // namespace tw
