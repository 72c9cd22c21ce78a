#pragma once

#include <string>
#include <vector>

#include "backends/gpu/gpu_code.h"
#include "backends/source/scalar_writer.h"

namespace tw::gpu {

/// Floats, or narrower elements, that one instruction loads or stores.
inline constexpr int kVector = 4;

/// What the lowerings know of the kernel that they work on.
struct KernelContext {
  const GpuTarget& target;
  Kernel kernel;
  std::vector<Placement> places;  ///< One a buffer. Those that the kernel owns have no address.
  std::vector<Expr> sizes;        ///< The symbols among its arguments.
  int first_size = 0;             ///< The position of the first of them.
  std::vector<Expr>* checks = nullptr;  ///< The program's list, which lowerings add to.

  /// After the sizes come the workspace and the fault record.
  [[nodiscard]] int argument_count() const {
    return first_size + static_cast<int>(sizes.size()) + 2;
  }
  /// In C: the start of the algorithm's workspace.
  [[nodiscard]] std::string workspace() const {
    return cat("memory + args[", first_size + std::ssize(sizes), ']');
  }
};

/// A device function's body, and what the planner and the entry point must know of it.
struct LoweredFunction {
  DeviceFunction function;
  std::string body;
  int64_t shared_bytes = 0;
  Expr workspace_bytes = 0;
  int threads = 0;  ///< Of a block, if the function is heavy and wants its own number.
  bool uses_tensor_cores = false;
};

/// Prints the body of one device function. In scope from the start are `block` (the number of the
/// virtual block), `thread` and `shared` (the block's shared memory).
class FunctionWriter : public ScalarWriter {
 public:
  explicit FunctionWriter(const KernelContext& context);

  using ScalarWriter::is_narrow;

  /// Gives a buffer that the kernel owns its place.
  void place(int buffer, Placement place) { context_.places[buffer] = std::move(place); }

  /// Reads as one vector every four neighbouring elements that `exprs` are sure to read.
  void load_vectors(std::span<const Expr> exprs);
  /// Does the stores of one point, or of kVector points, with vectors where it can.
  void store(std::span<const std::vector<Store>> points);

  [[nodiscard]] LoweredFunction finish(Expr blocks, int64_t shared_bytes = 0);

 private:
  std::string vector_at(int buffer, Expr offset);
  bool starts_vector(int buffer, Expr offset) const;
};

/// Whether `read` moves by one element when `axis` of `stage` does, at least within a vector.
[[nodiscard]] bool is_consecutive(Expr read, const Stage& stage, int axis);

}  // namespace tw::gpu
