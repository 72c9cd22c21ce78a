#pragma once

#include <onnxruntime_cxx_api.h>

#include <memory>
#include <mutex>
#include <vector>

#include "model/model.h"

namespace tw::provider {

/// A compiled partition, in the form that ONNX Runtime calls. Safe to call from many threads.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// `model` is what `write_partition` gave for `node`. Compiles now, unless an input's rank is
  /// unknown. Throws UserError.
  FusedNode(std::string model, Ort::ConstNode node, ModelOptions options);

 private:
  /// What one request needs, kept so that the next allocates nothing.
  struct Buffers {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  void run(Ort::KernelContext context);

  Model model_;
  std::shared_ptr<EntryPoint> entry_;
  std::vector<size_t> positions_;  ///< Of each of the entry's inputs, among the node's.
  std::vector<DeclaredTensor> outputs_;

  std::mutex mutex_;
  std::vector<Buffers> idle_;
};

}  // namespace tw::provider
