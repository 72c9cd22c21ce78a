#pragma once

#include <onnxruntime_cxx_api.h>

#include "base/function_ref.h"

namespace tw::provider {

/// Runs `work`, and gives null or what it threw. No exception may pass into ONNX Runtime.
[[nodiscard]] OrtStatus* as_status(FunctionRef<void()> work) noexcept;

}  // namespace tw::provider
