#pragma once

#include <onnxruntime_cxx_api.h>

#include <exception>
#include <set>
#include <span>
#include <string>

#include "config/options.h"

namespace tw::provider {

inline constexpr const char* kProviderName = "TilewrightExecutionProvider";

/// The provider of one session. ONNX Runtime first offers it each graph, of which it claims
/// partitions, and then has it compile them.
class Provider : public OrtEp {
 public:
  /// `logger` must outlive it. `release` is ONNX Runtime's minor version.
  Provider(const OrtSessionOptions* session, const OrtLogger* logger, int release);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  [[nodiscard]] OrtNodeComputeInfo* compile(Ort::ConstGraph graph, Ort::ConstNode fused);
  void log(OrtLoggingLevel level, const std::string& message) const;

  const OrtLogger* logger_;
  int release_;
  ModelOptions options_;
  /// Thrown when compiling, which fails the session. If making a provider fails, a session in
  /// Python goes on without it.
  std::exception_ptr bad_option_;
  std::set<std::string> model_inputs_;
  int compiled_ = 0;
};

}  // namespace tw::provider
