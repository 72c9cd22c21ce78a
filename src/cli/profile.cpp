#include <algorithm>
#include <cmath>

#include "cli/commands.h"
#include "profile/totals.h"

namespace tw::cli {
namespace {

/// Every table has one column of names, and it comes last so that a long one spoils nothing.
class NamedRows {
 public:
  NamedRows(std::vector<std::string> titles, std::string name) {
    add(std::move(titles), std::move(name));
  }

  void add(std::vector<std::string> figures, std::string name) {
    figures_.push_back(std::move(figures));
    names_.push_back(std::move(name));
  }

  [[nodiscard]] std::string text() const {
    const std::string lines = format_table(figures_, Align::Right);
    std::string text = "\n";
    size_t row = 0;
    for (const char letter : lines)
      text += letter == '\n' ? cat("  ", names_[row++], '\n') : cat(letter);
    return text;
  }

 private:
  Table figures_;
  std::vector<std::string> names_;
};

std::string counted(int64_t count, std::string_view noun) {
  return cat(with_commas(count), ' ', noun, count == 1 ? "" : "s");
}

std::string setting_of(const ProfileSummary& summary) {
  return cat("batch ", summary.batch, " on ", printable(summary.device), " with ",
             counted(summary.workers, "worker"));
}

/// As in `2 x MatMul + BiasAdd + Relu`.
std::string operators_of(const ProfiledKernel& kernel) {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> ops = {kernel.lead.op};
  for (const ProfiledNode& node : kernel.nodes) {
    if (std::ranges::count(ops, node.op) == 0) ops.push_back(node.op);
  }
  std::string text;
  for (size_t i = 0; i < std::min(ops.size(), kMostShown); ++i) {
    const auto count = std::ranges::count(kernel.nodes, ops[i], &ProfiledNode::op);
    text += cat(i > 0 ? " + " : "", count > 1 ? cat(count, " x ") : "", printable(ops[i]));
  }
  return ops.size() > kMostShown ? text + " + ..." : text;
}

class ProfilePrinter {
 public:
  ProfilePrinter(const Profile& profile, size_t most_rows)
      : profile_(profile), summary_(profile.summary), most_rows_(most_rows) {
    for (const ProfiledKernel& kernel : profile.kernels)
      (kernel.ms == 0 && kernel.transfer_ms > 0 ? beside_ : kernels_).push_back(kernel);
  }

  [[nodiscard]] std::string text() const {
    return cat(heading(), kernels(), totals("operator", totals_by_operator(kernels_)),
               totals("scope", telling_scopes(totals_by_scope(kernels_))), overlap(), shares(),
               profile_.comparison ? comparison(*profile_.comparison) : "");
  }

 private:
  // One unit serves the whole profile, so that its figures can be compared at a glance.
  [[nodiscard]] bool in_microseconds() const { return summary_.latency_ms < 1; }
  [[nodiscard]] std::string unit() const { return in_microseconds() ? "us" : "ms"; }
  [[nodiscard]] std::string time(double ms) const {
    return in_microseconds() ? with_decimals(1e3 * ms, 2) : with_decimals(ms, 3);
  }
  [[nodiscard]] std::string share(double ms) const {
    return with_decimals(100 * summary_.share(ms), 1) + '%';
  }

  [[nodiscard]] std::string heading() const {
    std::string text = cat(printable(summary_.model), ": ", setting_of(summary_), '\n');
    if (summary_.estimated) text += "All times are estimates from a cost model.\n";
    const auto [peak, cache, memory] = profile_.roofline;
    if (peak <= 0) return text;
    return cat(text, "Roofline: ", std::llround(peak), " GFLOP/s",
               memory > 0 ? cat(", ", std::llround(memory), " GB/s from memory") : "",
               cache > memory ? cat(", ", std::llround(cache), " GB/s from cache") : "", '\n');
  }

  [[nodiscard]] std::string kernels() const {
    NamedRows rows({unit(), "share", "GFLOP/s", "GB/s", "of roofline", "bound"}, "kernel");
    double rest_ms = 0;
    for (size_t i = 0; i < kernels_.size(); ++i) {
      const ProfiledKernel& kernel = kernels_[i];
      if (i >= most_rows_) {
        rest_ms += kernel.ms;
        continue;
      }
      const bool has_floor = kernel.floor_ms > 0 && kernel.ms > 0;
      const char* const bound = kernel.compute_bound ? "compute" : "memory";
      rows.add({time(kernel.ms), share(kernel.ms), with_decimals(kernel.gflops(), 1),
                with_decimals(kernel.gb_per_s(), 1),
                has_floor ? cat(std::llround(100 * kernel.floor_ms / kernel.ms), '%') : "-",
                has_floor ? bound : "-"},
               cat(printable(kernel.lead.name), " (", operators_of(kernel), ')'));
    }
    if (kernels_.size() > most_rows_) {
      rows.add({time(rest_ms), share(rest_ms), "-", "-", "-", "-"},
               cat(kernels_.size() - most_rows_, " more; --top shows them"));
    }
    return rows.text();
  }

  [[nodiscard]] std::string totals(const std::string& title,
                                   const std::vector<ProfileTotal>& list) const {
    NamedRows rows({unit(), "share", "kernels"}, title);
    for (size_t i = 0; i < std::min(list.size(), most_rows_); ++i) {
      const auto& [name, ms, flops, kernels] = list[i];
      rows.add({time(ms), share(ms), cat(kernels)}, name.empty() ? "(no scope)" : printable(name));
    }
    return rows.text();
  }

  [[nodiscard]] std::string shares() const {
    NamedRows rows({unit(), "share"}, "of a request");
    const auto add = [&](double ms, std::string name) {
      rows.add({time(ms), share(ms)}, std::move(name));
    };
    add(summary_.kernel_ms, counted(std::ssize(kernels_), "kernel"));
    add(summary_.small_kernel_ms,
        cat("  of them ", std::ranges::count(kernels_, true, &ProfiledKernel::small),
            " small, under ", 1e3 * kSmallKernelMs, " us each"));
    add(summary_.waiting_ms, "waiting, and between kernels");
    add(summary_.overhead_ms, "before the first kernel and after the last");
    add(summary_.traced_ms(), "in all");
    return cat(rows.text(), "\nLatency: ", time(summary_.latency_ms), ' ', unit(),
               summary_.estimated
                   ? ", estimated\n"
                   : cat(" without tracing, from ", summary_.requests, " requests\n"));
  }

  /// The links and pipes that work while the kernels run.
  [[nodiscard]] std::string overlap() const {
    NamedRows rows({unit(), "busy"}, "meanwhile");
    for (const ProfiledKernel& copy : beside_)
      rows.add({time(copy.transfer_ms), share(copy.transfer_ms)}, printable(copy.lead.name));
    return beside_.empty() ? "" : rows.text();
  }

  [[nodiscard]] std::string changes(const std::string& title,
                                    const std::vector<ProfileChange>& list) const {
    NamedRows rows({"before " + unit(), "after " + unit(), "change"}, title);
    for (size_t i = 0; i < std::min(list.size(), most_rows_); ++i) {
      const auto& [name, before, after] = list[i];
      rows.add({before ? time(*before) : "-", after ? time(*after) : "-",
                cat(list[i].added_ms() < 0 ? "" : "+", time(list[i].added_ms()))},
               name.empty() ? "(no scope)" : printable(name));
    }
    return rows.text();
  }

  [[nodiscard]] std::string comparison(const ProfileComparison& comparison) const {
    const ProfileSummary& before = comparison.before;
    const double ratio = summary_.latency_ms / before.latency_ms;
    const std::string change =
        cat(" (", ratio < 1 ? "" : "+", with_decimals(100 * (ratio - 1), 1), "%)");
    const bool alike = setting_of(before) == setting_of(summary_);
    return cat("\nAgainst the baseline", alike ? "" : cat(", which ran ", setting_of(before)),
               before.estimated ? ", in estimated times" : "", ":\n",
               changes("node", comparison.nodes), changes("operator", comparison.operators),
               changes("scope", comparison.scopes), "\nKernels: ", comparison.kernels_before,
               " -> ", profile_.kernels.size(), "\nLatency: ", time(before.latency_ms), " -> ",
               time(summary_.latency_ms), ' ', unit(), std::isfinite(ratio) ? change : "", '\n');
  }

  const Profile& profile_;
  const ProfileSummary& summary_;
  size_t most_rows_;
  std::vector<ProfiledKernel> kernels_;
  std::vector<ProfiledKernel> beside_;
};

}  // namespace

int profile(const Arguments& arguments) {
  ProfileOptions options = arguments.profile;
  const Profile profile = with_progress_bar(arguments, profile_model, options, options.progress);
  for (const auto& path : {options.json_file, options.trace_file, options.report_file}) {
    if (path == "/dev/stdout") return 0;
  }
  print(ProfilePrinter(profile, arguments.top_rows).text());
  return 0;
}

}  // namespace tw::cli
