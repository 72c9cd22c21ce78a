#include "provider/provider.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "provider/fused_node.h"
#include "provider/onnx_writer.h"
#include "provider/partition.h"
#include "provider/provider_options.h"
#include "provider/status.h"

namespace tw::provider {
namespace {

/// ONNX Runtime keeps them among the session's entries, behind the provider's name in lower case.
std::map<std::string, std::string> options_in(const OrtSessionOptions* session) {
  std::string prefix = cat("ep.", kProviderName, '.');
  std::ranges::transform(prefix, prefix.begin(), [](unsigned char c) { return std::tolower(c); });
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  std::map<std::string, std::string> options;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(prefix)) options[key.substr(prefix.size())] = value;
  }
  return options;
}

/// Earlier ones do not give a fused node the values that only its subgraphs read.
constexpr int kFirstReleaseWithCaptures = 27;

void refuse_capturing(const onnx::GraphProto& graph, Refusals& refusals) {
  const auto is_constant = [&](std::string_view name) { return graph.initializers.contains(name); };
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (std::ranges::all_of(graph.nodes[i].captures, is_constant)) continue;
    refusals[i] = cat("its body reads values from outside, which needs ONNX Runtime 1.",
                      kFirstReleaseWithCaptures);
  }
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const OrtLogger* logger, int release)
    : OrtEp{.ort_version_supported = ORT_API_VERSION}, logger_(logger), release_(release) {
  try {
    options_ = read_provider_options(options_in(session));
  } catch (const UserError&) {
    bad_option_ = std::current_exception();
  }
  options_.notice = [this](const std::string& text) {
    log(ORT_LOGGING_LEVEL_WARNING, "notes: " + text);
  };

  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return as_status([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode** /*context_nodes*/) noexcept {
    return as_status([&] {
      for (size_t i = 0; i < count; ++i) {
        compiled[i] = static_cast<Provider*>(self)->compile(Ort::ConstGraph(graphs[i]),
                                                            Ort::ConstNode(fused[i]));
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(compiled, count))
      delete static_cast<FusedNode*>(node);
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  if (nodes.empty()) return;
  const auto written = std::make_shared<WrittenGraph>(write_graph(graph));
  const onnx::ModelProto model = onnx::parse_model({"the model", written->model, written});
  if (graph.GetParentNode() == nullptr) {
    for (const auto& input : graph.GetInputs()) model_inputs_.insert(input.GetName());
  } else if (!has_unknown_operator(model.graph, options_.operators)) {
    // A body is offered before its loop or branch, which we can take only while it is whole.
    return;
  }

  Refusals& refusals = written->refusals;
  if (release_ < kFirstReleaseWithCaptures) refuse_capturing(model.graph, refusals);
  refuse_unsupported(model, options_.operators, refusals);
  const std::vector<Partition> partitions = partition(model.graph, refusals);
  if (partitions.empty() && bad_option_) std::rethrow_exception(bad_option_);
  for (const Partition& positions : partitions) {
    std::vector<const OrtNode*> members;
    for (const int position : positions) members.push_back(nodes[position]);
    const OrtNodeFusionOptions fusion{ORT_API_VERSION, /*drop_constant_initializers=*/true};
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(),
                                                                        members.size(), &fusion));
  }

  for (size_t i = 0; i < nodes.size(); ++i) {
    if (refusals[i].empty()) continue;
    const onnx::NodeProto& node = model.graph.nodes[i];
    log(ORT_LOGGING_LEVEL_INFO,
        cat("leaves ", node.op, ' ', quote(node.label()), " to ONNX Runtime: ", refusals[i]));
  }
  log(ORT_LOGGING_LEVEL_INFO, cat("takes ", std::ranges::count(refusals, ""), " of ", nodes.size(),
                                  " nodes; partitions: ", partitions.size()));
}

OrtNodeComputeInfo* Provider::compile(Ort::ConstGraph graph, Ort::ConstNode fused) {
  if (bad_option_) std::rethrow_exception(bad_option_);
  ModelOptions options = options_;
  std::string& dump = options.compile.dump_directory;
  if (!dump.empty()) dump += cat("/partition", compiled_);
  ++compiled_;
  return new FusedNode(write_partition(graph, fused, model_inputs_), fused, std::move(options));
}

void Provider::log(OrtLoggingLevel level, const std::string& message) const {
  // A message that cannot be logged is no reason to fail.
  const Ort::Status ignored(Ort::GetApi().Logger_LogMessage(
      logger_, level, cat("Tilewright ", message).c_str(), __FILE__, __LINE__, kProviderName));
}

}  // namespace tw::provider
