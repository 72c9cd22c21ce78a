#include "profile/formats.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/encoding.h"
#include "profile/totals.h"

namespace tw {
namespace {

// Output keeps the order of its keys. Input does not: ordered_json copies recursively as it parses,
// so a deeply nested file could overflow the stack.
using Written = nlohmann::ordered_json;
using Parsed = nlohmann::json;

constexpr std::string_view kProfileFormat = "tilewright-profile";
/// Raised only when a key changes its meaning. Readers skip keys that they do not know.
constexpr int kProfileVersion = 1;

Written or_null(double value, bool known) { return known ? Written(value) : Written(); }

Written summary_json(const ProfileSummary& summary) {
  return {{"model", summary.model},
          {"device", summary.device},
          {"estimated", summary.estimated},
          {"batch", summary.batch},
          {"workers", summary.workers},
          {"requests", summary.requests},
          {"latency_ms", summary.latency_ms},
          {"kernel_ms", summary.kernel_ms},
          {"small_kernel_ms", summary.small_kernel_ms},
          {"waiting_ms", summary.waiting_ms},
          {"overhead_ms", summary.overhead_ms},
          {"arena_bytes", summary.arena_bytes}};
}

Written roofline_json(const Roofline& roofline) {
  return {{"peak_gflops", or_null(roofline.peak_gflops, roofline.peak_gflops > 0)},
          {"cache_gb_per_s", or_null(roofline.cache_gb_per_s, roofline.cache_gb_per_s > 0)},
          {"memory_gb_per_s", or_null(roofline.memory_gb_per_s, roofline.memory_gb_per_s > 0)}};
}

Written kernel_json(const ProfiledKernel& kernel, const ProfileSummary& summary) {
  Written nodes = Written::array();
  for (const ProfiledNode& node : kernel.nodes)
    nodes.push_back({{"name", node.name}, {"op", node.op}});
  const bool has_floor = kernel.floor_ms > 0 && kernel.ms > 0;
  return {{"name", kernel.lead.name},
          {"op", kernel.lead.op},
          {"kernel", kernel.number >= 0 ? Written(kernel.number) : Written()},
          {"ms", kernel.ms},
          {"share", summary.share(kernel.ms)},
          {"transfer_ms", kernel.transfer_ms},
          {"runs", kernel.runs},
          {"calls", kernel.calls},
          {"flops", std::llround(kernel.flops)},
          {"bytes", std::llround(kernel.bytes)},
          {"gflops", kernel.gflops()},
          {"peak_gflops", or_null(kernel.peak_gflops, kernel.peak_gflops > 0)},
          {"gb_per_s", kernel.gb_per_s()},
          {"of_roofline", has_floor ? Written(kernel.floor_ms / kernel.ms) : Written()},
          {"bound", has_floor ? Written(kernel.compute_bound ? "compute" : "memory") : Written()},
          {"small", kernel.small},
          {"nodes", std::move(nodes)}};
}

Written totals_json(const std::vector<ProfileTotal>& totals, const ProfileSummary& summary) {
  Written list = Written::array();
  for (const ProfileTotal& total : totals) {
    list.push_back({{"name", total.name},
                    {"ms", total.ms},
                    {"share", summary.share(total.ms)},
                    {"flops", std::llround(total.flops)},
                    {"kernels", total.kernels}});
  }
  return list;
}

Written changes_json(const std::vector<ProfileChange>& changes) {
  Written list = Written::array();
  for (const auto& [name, before, after] : changes) {
    list.push_back({{"name", name},
                    {"before_ms", or_null(before.value_or(0), before.has_value())},
                    {"after_ms", or_null(after.value_or(0), after.has_value())}});
  }
  return list;
}

Written comparison_json(const ProfileComparison& comparison) {
  Written json = summary_json(comparison.before);
  json["kernel_count"] = comparison.kernels_before;
  json["nodes"] = changes_json(comparison.nodes);
  json["operators"] = changes_json(comparison.operators);
  json["scopes"] = changes_json(comparison.scopes);
  return json;
}

class BaselineReader {
 public:
  explicit BaselineReader(const std::string& source) : source_(source) {}

  Profile read(const std::string& text) const {
    const Parsed json = parse(text);
    Profile profile;
    profile.summary = {.model = text_at(json, "model"),
                       .device = text_at(json, "device"),
                       .estimated = at(json, "estimated", &Parsed::is_boolean).get<bool>(),
                       .batch = std::llround(number_at(json, "batch")),
                       .workers = static_cast<int>(number_at(json, "workers", 1e9)),
                       .requests = std::llround(number_at(json, "requests")),
                       .latency_ms = number_at(json, "latency_ms"),
                       .kernel_ms = number_at(json, "kernel_ms"),
                       .small_kernel_ms = number_at(json, "small_kernel_ms"),
                       .waiting_ms = number_at(json, "waiting_ms"),
                       .overhead_ms = number_at(json, "overhead_ms"),
                       .arena_bytes = std::llround(number_at(json, "arena_bytes"))};
    for (const Parsed& entry : at(json, "kernels", &Parsed::is_array)) {
      ProfiledKernel& kernel = profile.kernels.emplace_back();
      kernel = {.lead = node_in(entry), .ms = number_at(entry, "ms")};
      for (const Parsed& node : at(entry, "nodes", &Parsed::is_array))
        kernel.nodes.push_back(node_in(node));
    }
    return profile;
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    throw UserError(cat(source_, ' ', reason),
                    "make a baseline with `tilewright profile MODEL --json FILE`");
  }

  Parsed parse(const std::string& text) const {
    if (trimmed(text).empty()) refuse("is empty");
    Parsed json;
    try {
      json = Parsed::parse(text);
    } catch (const Parsed::parse_error& error) {
      if (error.byte > text.size()) refuse("ends in the middle of its JSON");
      const std::string_view before = std::string_view(text).substr(0, error.byte);
      refuse(cat("is not JSON, at line ", 1 + std::ranges::count(before, '\n')));
    } catch (const Parsed::out_of_range&) {
      refuse("holds a number that is too large");
    }
    if (json.contains("traceEvents")) refuse("is a trace, not a profile");
    if (!json.contains("format") || !json["format"].is_string() ||
        json["format"].get<std::string>() != kProfileFormat) {
      refuse("is not a profile");
    }
    if (const double version = number_at(json, "version"); version > kProfileVersion)
      refuse(cat("has version ", version, ", from a later Tilewright"));
    return json;
  }

  const Parsed& at(const Parsed& object, const char* key, bool (Parsed::*is_right)() const) const {
    if (!object.contains(key)) refuse(cat("has no ", quote(key)));
    if (!(object[key].*is_right)())
      refuse(cat("has a value of the wrong type for ", quote(key), ": ", object[key].type_name()));
    return object[key];
  }

  double number_at(const Parsed& object, const char* key, double most = 1e15) const {
    const auto number = at(object, key, &Parsed::is_number).get<double>();
    if (number < 0 || number > most) refuse(cat("gives ", quote(key), " as ", number));
    return number;
  }

  std::string text_at(const Parsed& object, const char* key) const {
    return at(object, key, &Parsed::is_string).get<std::string>();
  }

  ProfiledNode node_in(const Parsed& object) const {
    return {text_at(object, "name"), text_at(object, "op")};
  }

  const std::string& source_;
};

}  // namespace

std::string profile_as_json(const Profile& profile) {
  const ProfileSummary& summary = profile.summary;
  Written json = {{"format", kProfileFormat}, {"version", kProfileVersion}};
  json.update(summary_json(summary));
  json["roofline"] = roofline_json(profile.roofline);
  json["operators"] = totals_json(totals_by_operator(profile.kernels), summary);
  json["scopes"] = totals_json(totals_by_scope(profile.kernels), summary);
  json["baseline"] = profile.comparison ? comparison_json(*profile.comparison) : Written();
  Written& kernels = json["kernels"] = Written::array();
  for (const ProfiledKernel& kernel : profile.kernels)
    kernels.push_back(kernel_json(kernel, summary));
  return json.dump(1, ' ', /*ensure_ascii=*/true) + '\n';
}

Profile read_baseline(std::string_view text, const std::string& source) {
  return BaselineReader(source).read(decode_text(text));
}

}  // namespace tw
