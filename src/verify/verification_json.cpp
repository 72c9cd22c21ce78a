#include <array>
#include <cmath>

#include "base/text.h"
#include "io/json.h"
#include "verify/verify_model.h"

namespace tw {
namespace {

std::string text_or_null(const std::string& text) {
  return text.empty() ? "null" : json_string(text);
}

const char* truth(bool value) { return value ? "true" : "false"; }

std::string fields_of(const Verification::Result& output) {
  const auto& [wrong, error, difference] = output.comparison;
  return cat(R"("name": )", json_string(output.name), R"(, "ok": )", truth(difference.empty()),
             R"(, "wrong": )", wrong, R"(, "largest_error": )",
             std::isfinite(error) ? cat(error) : "null", R"(, "non_finite": )", output.non_finite,
             R"(, "difference": )", text_or_null(difference));
}

std::string fields_of(const NonFinite& found) {
  return cat(R"("kind": )", found.is_nan ? R"("nan")" : R"("inf")", R"(, "node": )",
             json_string(found.node), R"(, "op": )", text_or_null(found.op), R"(, "count": )",
             found.count, R"(, "first": )", found.first);
}

std::string fields_of(const Divergence& divergence) {
  constexpr std::array kStages = {"pass", "back end", "custom operator", "model"};
  return cat(R"("node": )", json_string(divergence.node), R"(, "op": )",
             text_or_null(divergence.op), R"(, "stage": )",
             json_string(kStages[static_cast<size_t>(divergence.stage)]), R"(, "pass": )",
             text_or_null(divergence.pass), R"(, "rewrite": )", text_or_null(divergence.rewrite),
             R"(, "difference": )", json_string(divergence.difference));
}

template <typename Item>
std::string list_of_objects(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items)
    text += cat(text.empty() ? "" : ",", "\n    {", fields_of(item), '}');
  return text.empty() ? "[]" : cat('[', text, "\n  ]");
}

}  // namespace

std::string verification_as_json(const Verification& verification) {
  const auto& divergence = verification.divergence;
  return cat("{\n  \"ok\": ", truth(verification.ok()),
             ",\n  \"device\": ", json_string(verification.device),
             ",\n  \"against\": ", verification.against_expected ? "\"expected\"" : "\"reference\"",
             ",\n  \"outputs\": ", list_of_objects(verification.outputs),
             ",\n  \"divergence\": ", divergence ? cat('{', fields_of(*divergence), '}') : "null",
             ",\n  \"non_finite\": ", list_of_objects(verification.non_finite), "\n}\n");
}

}  // namespace tw
