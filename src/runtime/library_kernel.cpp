#include "runtime/library_kernel.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace tw {
namespace {

/// Goes through a call's parameters, and gives the part of each that one task has.
class TaskParameters {
 public:
  TaskParameters(const LibraryKernel& kernel, void* const* buffers, const int64_t* scalars)
      : row_axes_(kernel.call.tasks.row_axes),
        first_row_(scalars[0]),
        rows_(scalars[1] - scalars[0]),
        parameter_(kernel.parameters.data()),
        buffer_(buffers),
        sizes_(scalars + 2) {}

  void advance() {
    const LibraryKernel::Parameter& parameter = *parameter_++;
    // A task's rows may be in scratch, so that the buffer itself lies outside any allocation.
    auto address = reinterpret_cast<uintptr_t>(*buffer_++);
    dtype = parameter.dtype;
    dims = {sizes_, static_cast<size_t>(parameter.rank)};
    sizes_ += parameter.rank;
    if (parameter.is_cut && rows_ != element_count(dims.first(row_axes_))) {
      address += first_row_ * element_count(dims.subspan(row_axes_)) * byte_size(dtype);
      TW_ASSERT(dims.size() <= cut_dims_.size());
      std::ranges::copy(dims, cut_dims_.begin());
      std::fill_n(cut_dims_.begin(), row_axes_, 1);
      cut_dims_[0] = rows_;
      dims = std::span(cut_dims_).first(dims.size());
    }
    data = std::bit_cast<std::byte*>(address);
  }

  DType dtype = DType::F32;
  std::span<const int64_t> dims;
  std::byte* data = nullptr;

 private:
  int row_axes_;
  int64_t first_row_;
  int64_t rows_;
  const LibraryKernel::Parameter* parameter_;
  void* const* buffer_;
  const int64_t* sizes_;
  std::array<int64_t, size_t{4} * kMaxRank> cut_dims_;  ///< Operators add axes of their own.
};

}  // namespace

void LibraryKernel::run(void* const* buffers, const int64_t* scalars) const {
  // The tensors are kept for the memory of their shapes.
  thread_local std::vector<Tensor> tensors;
  const size_t input_count = call.constants.size();
  if (tensors.size() < input_count + output_count) tensors.resize(input_count + output_count);
  const std::span<Tensor> inputs = std::span(tensors).first(input_count);
  const std::span<Tensor> outputs = std::span(tensors).subspan(input_count, output_count);

  TaskParameters part(*this, buffers, scalars);
  for (size_t i = 0; i < input_count; ++i) {
    if (const std::optional<Tensor>& constant = call.constants[i]) {
      point_argument(inputs[i], constant->dtype(), constant->dims(), constant->data());
    } else {
      part.advance();
      point_argument(inputs[i], part.dtype, part.dims, part.data);
    }
  }
  TaskParameters result = part;
  for (Tensor& output : outputs) {
    part.advance();
    if (is_aligned_for(part.dtype, part.data)) {
      output.lend(part.dtype, part.dims, part.data);
    } else {
      output = Tensor();
    }
  }
  call.run(inputs, outputs);

  for (Tensor& output : outputs) {
    result.advance();
    TW_ASSERT(output.dtype() == result.dtype, call.name);
    if (!std::ranges::equal(output.dims(), result.dims)) {
      throw SizeError(cat(call.name, ": a result has shape ", output.dims(), " where ",
                          Dims(result.dims.begin(), result.dims.end()), " is needed"),
                      "check the shapes of the inputs");
    }
    if (output.data() == result.data) continue;
    std::copy_n(output.data(), output.bytes(), result.data);
    output = Tensor();
  }
}

}  // namespace tw
