#include "profile/analyze.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

#include "base/text.h"
#include "graph/graph.h"
#include "io/encoding.h"

namespace tw {
namespace {

/// Whether an operator is a product or a convolution, and so is what its kernel spends its time on.
bool multiplies(const ProfiledNode& node) {
  constexpr auto kWords = std::to_array<std::string_view>({"Conv", "MatMul", "Gemm", "Einsum"});
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return node.op.find(word) != std::string::npos; });
}

ProfiledKernel name_kernel(const Trace::Group& group) {
  ProfiledKernel kernel{.number = group.kernel};
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (const auto& origin : group.nodes) {
    if (seen.emplace(origin->name, origin->op).second)
      kernel.nodes.push_back({as_valid_text(origin->name), as_valid_text(origin->op)});
  }
  if (kernel.nodes.empty()) {
    kernel.lead = {group.label.empty() ? cat("kernel ", group.kernel) : as_valid_text(group.label),
                   "(no node)"};
  } else {
    const auto product = std::ranges::find_if(kernel.nodes, multiplies);
    kernel.lead = product != kernel.nodes.end() ? *product : kernel.nodes.front();
  }
  return kernel;
}

double time_at(double amount, double billions_a_second) {
  return billions_a_second > 0 ? amount / billions_a_second / 1e6 : 0;
}

/// One entry a group, called or not.
std::vector<ProfiledKernel> measure_kernels(const Recording& recording, const Roofline& roofline) {
  std::vector<ProfiledKernel> kernels(recording.groups.size());
  std::ranges::transform(recording.groups, kernels.begin(), name_kernel);
  std::vector<double> outside_bytes(kernels.size());
  std::vector<size_t> latest_run(kernels.size(), SIZE_MAX);
  size_t run = 0;
  for (size_t index = 0; index < recording.calls.size(); ++index) {
    while (run < recording.runs.size() && recording.runs[run].first_call <= index) ++run;
    const Trace::Call& call = recording.calls[index];
    ProfiledKernel& kernel = kernels[call.group];
    if (std::exchange(latest_run[call.group], run) != run || kernel.number < 0) ++kernel.runs;
    ++kernel.calls;
    kernel.flops += call.flops;
    kernel.bytes += call.bytes;
    outside_bytes[call.group] += call.outside_bytes;
  }

  const int workers = recording.workers();
  for (size_t group = 0; group < kernels.size(); ++group) {
    ProfiledKernel& kernel = kernels[group];
    kernel.ms = recording.mean.computing[group] / 1e6 / workers;
    kernel.transfer_ms = recording.mean.moving[group] / 1e6 / workers;
    kernel.small =
        kernel.ms > 0 && kernel.ms * workers < kSmallKernelMs * static_cast<double>(kernel.runs);
    kernel.peak_gflops = roofline.peak_gflops * recording.groups[group].speed;
    const double computing = time_at(kernel.flops, kernel.peak_gflops);
    const double moving = std::max(time_at(kernel.bytes, roofline.cache_gb_per_s),
                                   time_at(outside_bytes[group], roofline.memory_gb_per_s));
    kernel.floor_ms = std::max(computing, moving);
    kernel.compute_bound = computing > moving;
  }
  return kernels;
}

ProfileSummary summarize_times(const Recording& recording, const Profile& profile) {
  ProfileSummary summary{.device = as_valid_text(recording.device.name),
                         .estimated = recording.device.estimated,
                         .workers = recording.workers(),
                         .requests = recording.requests,
                         .latency_ms = recording.mean.untraced / 1e6};
  for (const ProfiledKernel& kernel : profile.kernels) {
    summary.kernel_ms += kernel.ms;
    if (kernel.small) summary.small_kernel_ms += kernel.ms;
  }
  summary.waiting_ms = std::max(0.0, recording.mean.span / 1e6 - summary.kernel_ms);
  summary.overhead_ms = std::max(0.0, recording.mean.length - recording.mean.span) / 1e6;
  return summary;
}

}  // namespace

Profile analyze_recording(const Recording& recording, const Roofline& roofline) {
  std::vector<ProfiledKernel> kernels = measure_kernels(recording, roofline);
  std::vector<int> order(kernels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int group) { return kernels[group].ms; });

  Profile profile{.roofline = roofline};
  std::vector<int> positions(kernels.size(), -1);
  for (const int group : order) {
    if (kernels[group].calls == 0 && kernels[group].ms == 0) continue;
    positions[group] = static_cast<int>(profile.kernels.size());
    profile.kernels.push_back(std::move(kernels[group]));
  }
  profile.summary = summarize_times(recording, profile);
  profile.timeline = make_timeline(recording, positions);
  return profile;
}

std::string as_valid_text(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string valid;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    valid += byte < 0x80 ? cat(letter) : cat("\\x", kDigits[byte >> 4], kDigits[byte & 15]);
  }
  return valid;
}

}  // namespace tw
