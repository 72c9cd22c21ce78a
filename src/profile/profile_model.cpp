#include "profile/profile_model.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "backends/registry.h"
#include "base/error.h"
#include "io/mapped_file.h"
#include "io/write_file.h"
#include "load/full_toolchain.h"
#include "profile/analyze.h"
#include "profile/formats.h"
#include "profile/totals.h"

namespace tw {
namespace {

// Guesses. A report's sweep is briefer than that of `bench`.
constexpr double kRecordedSeconds = 1;
constexpr double kSweptSeconds = 0.05;
constexpr double kSweptSlowMs = 150;

[[noreturn]] void refuse_device(const std::string& device) {
  throw UserError(cat("the device ", quote(device), " does not time its kernels"),
                  "profile on cpu, or time whole requests with `tilewright bench`");
}

void check_files(const ProfileOptions& options) {
  std::set<std::filesystem::path> seen;
  for (const std::string& path : {options.json_file, options.trace_file, options.report_file}) {
    if (path.empty()) continue;
    check_writable(path);
    if (!seen.insert(std::filesystem::absolute(path).lexically_normal()).second)
      throw UserError(cat(quote(path), " is given for two outputs"), "give each its own file");
  }
}

std::optional<Profile> read_baseline_file(const std::string& path) {
  if (path.empty()) return std::nullopt;
  return read_baseline(map_file(path).bytes, cat("the baseline ", quote(path)));
}

/// The weights, inputs and outputs that a request touches. Their size decides which cache, if any,
/// still holds them when they are next needed.
int64_t footprint_of(const Recording& recording) {
  constexpr double kPastEveryCache = 512 << 20;
  std::map<const void*, double> by_plan;
  for (const Trace::Run& run : recording.runs) by_plan[run.blocks.get()] = run.outside_bytes;
  double bytes = 0;
  for (const auto& [plan, plan_bytes] : by_plan) bytes += plan_bytes;
  return static_cast<int64_t>(std::min(bytes, kPastEveryCache));
}

Profile analyze_on_device(Recording recording, const ModelOptions& options) {
  Trace::Device& device = recording.device;
  if (!device.name.empty())
    return analyze_recording(recording, {device.peak_gflops, device.gb_per_s, device.gb_per_s});
  const auto measured =
      backend_for(options).measure_roofline(options, recording.workers(), footprint_of(recording));
  if (!measured) refuse_device(options.device);
  device.name = measured->first;
  return analyze_recording(recording, measured->second);
}

void write_files(const Profile& profile, const ProfileOptions& options) {
  if (!options.json_file.empty()) write_file(options.json_file, profile_as_json(profile));
  if (!options.trace_file.empty()) write_file(options.trace_file, profile_as_chrome_trace(profile));
  if (!options.report_file.empty()) write_file(options.report_file, profile_as_report(profile));
}

}  // namespace

Profile profile_model(const std::string& path, ModelOptions model_options,
                      const ProfileOptions& options, RowsReader rows_for) {
  if (!backend_for(model_options).abilities().has_kernels) refuse_device(model_options.device);
  check_files(options);
  const std::optional<Profile> baseline = read_baseline_file(options.baseline_file);
  if (options.batch > 0) open_batch_sizes(model_options);
  const TemporaryExprs exprs;
  Model model(path, std::move(model_options), full_toolchain());
  options.progress(0, 3, "compiling");
  const BenchRequests requests(model, rows_for(model));
  const int64_t batch = requests.batch_for(options.batch);
  const std::vector<Tensor> inputs = requests.make(batch);
  std::vector<Tensor> outputs;
  RequestStats stats;
  const auto request = [&] { stats = requests.entry().run(inputs, outputs).stats; };

  options.progress(1, 3, "tracing requests");
  Recording recording = record_requests(request, kRecordedSeconds);
  options.progress(2, 3, "measuring the machine");
  Profile profile = analyze_on_device(std::move(recording), model.options());
  profile.summary.model = as_valid_text(path);
  profile.summary.batch = batch;
  profile.summary.arena_bytes = stats.arena_bytes;
  if (baseline) profile.comparison = compare_profiles(*baseline, profile);
  // A sweep of a simulated device would time the simulator.
  if (!options.report_file.empty() && !profile.summary.estimated) {
    profile.sweep = sweep_batches(
        requests,
        {.slow_ms = kSweptSlowMs, .seconds = kSweptSeconds, .progress = options.progress});
  }
  write_files(profile, options);
  return profile;
}

}  // namespace tw
