#include "provider/fused_node.h"

#include <algorithm>
#include <unordered_map>

#include "base/strings.h"
#include "import/onnx/tensor_proto.h"
#include "load/full_toolchain.h"
#include "provider/status.h"

namespace tw::provider {
namespace {

/// Numbers are read in place.
void read_input(Ort::ConstValue value, Tensor& tensor) {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  const int64_t* sizes = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(
      Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &sizes, &rank));
  const std::span dims(sizes, rank);
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    tensor.rebind(onnx::dtype_of(type).value(), dims, value.GetTensorRawData());
    return;
  }
  std::vector<std::string> texts(element_count(dims));
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = value.GetStringTensorElement(i);
  tensor = string_tensor(Dims(dims.begin(), dims.end()), texts);
}

void write_output(const Tensor& tensor, Ort::UnownedValue value) {
  if (tensor.dtype() != DType::String) {
    std::copy_n(tensor.data(), tensor.bytes(),
                static_cast<std::byte*>(value.GetTensorMutableRawData()));
    return;
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const std::string_view text = string_at(tensor, i);
    text.copy(value.GetResizedStringTensorElementBuffer(i, text.size()), text.size());
  }
}

}  // namespace

FusedNode::FusedNode(std::string model, Ort::ConstNode node, ModelOptions options)
    : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION},
      model_(ModelBytes{model}, std::move(options), full_toolchain()) {
  std::string().swap(model);  // `model_` has a copy, and compiling needs the room.
  ModelSummary summary = model_.summarize();
  outputs_ = std::move(summary.outputs);
  entry_ = model_.entry_point(names_in(summary.inputs));
  std::unordered_map<std::string, size_t> positions;
  size_t position = 0;
  for (const auto& input : node.GetInputs()) positions.emplace(input.GetName(), position++);
  for (const DeclaredTensor& input : entry_->inputs())
    positions_.push_back(positions.at(input.name));
  entry_->prepare();

  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return as_status([&] { static_cast<FusedNode*>(self)->run(Ort::KernelContext(context)); });
  };
}

void FusedNode::run(Ort::KernelContext context) {
  Buffers buffers;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    buffers = std::move(idle_.back());
    idle_.pop_back();
  }
  buffers.inputs.resize(positions_.size());
  for (size_t i = 0; i < positions_.size(); ++i)
    read_input(context.GetInput(positions_[i]), buffers.inputs[i]);
  entry_->run(buffers.inputs, buffers.outputs);

  TW_ASSERT(buffers.outputs.size() == outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& output = buffers.outputs[i];
    TW_ASSERT(output.dtype() == outputs_[i].dtype, "the type of ", outputs_[i].name);
    const Ort::UnownedValue value = context.GetOutput(i, output.dims());
    if (value != nullptr) write_output(output, value);
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(buffers));
}

}  // namespace tw::provider
