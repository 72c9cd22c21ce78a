// The pipes of a core, and its copies.

#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

#include "state.h"
#include "tables/table.h"

namespace sim {

Core* running = nullptr;
Totals totals;

void fail(const char* format, ...) {
  std::fprintf(stderr, "simulator: ");
  if (totals.kernel != nullptr) std::fprintf(stderr, "%s: ", totals.kernel);
  if (running != nullptr) std::fprintf(stderr, "task %d: ", running->task.id);
  va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "\n");
  std::_Exit(3);
}

const intrinsics::Row& listed(const char* name, const char* type) {
  const intrinsics::Row* const row = kVendor.table.find(kChip.architecture, name, type);
  if (row == nullptr)
    fail("%s has no %s%s%s", kChip.architecture, name, *type != 0 ? " for " : "", type);
  return *row;
}

const Task& task() { return running->task; }

Event signal(Pipe pipe) { return running->pipes[pipe]; }

void wait(Pipe pipe, const Event& event) {
  Event& own = running->pipes[pipe];
  for (int other = 0; other < kPipes; ++other)
    own.seen[other] = std::max(own.seen[other], event.seen[other]);
  own.ns = std::max(own.ns, event.ns);
}

void drain(Pipe pipe) { wait(kScalar, signal(pipe)); }

void drain_all() {
  for (int pipe = 0; pipe < kPipes; ++pipe) drain(Pipe(pipe));
  for (int pipe = 0; pipe < kPipes; ++pipe) wait(Pipe(pipe), signal(kScalar));
}

void issue(Pipe pipe, double ns) {
  constexpr double kIssueNs = 4;
  constexpr double kVisibleGapNs = 50;
  Event& own = running->pipes[pipe];
  if (pipe != kScalar) {
    // The scalar pipe gives out the work, so whatever it has waited for comes first.
    Event order = signal(kScalar);
    if (!kVendor.scalars_are_ordered) order.seen[kScalar] = 0;
    wait(pipe, order);
    running->pipes[kScalar].ns += kIssueNs;
  }
  ++own.seen[pipe];
  if (running->name == 1) {
    std::vector<Totals::Span>& spans = totals.spans[pipe];
    if (spans.empty() || spans.back().end_ns + kVisibleGapNs < own.ns) spans.push_back({own.ns, 0});
    spans.back().end_ns = own.ns + ns;
  }
  own.ns += ns;
  running->busy_ns[pipe] += ns;
}

void copy(Pipe pipe, const Rows& to, const Rows& from) {
  constexpr double kStartNs = 40;
  constexpr int64_t kBurstBytes = 64;
  if (to.bytes <= 0 || to.count <= 0) fail("a copy of %ld rows of %ld bytes", to.count, to.bytes);
  const bool is_far = to.space == kMain || from.space == kMain;
  // The memory core has the bandwidth of its whole cluster.
  const int cores = to.space == kShared || from.space == kShared ? kChip.cluster_cores : 1;
  const double rate = is_far ? kChip.main_bytes_per_ns * cores : kChip.chip_bytes_per_ns;
  issue(pipe, kStartNs + static_cast<double>(std::max(to.bytes, kBurstBytes) * to.count) / rate);
  touch(pipe, {from.space, from.start, to.bytes, from.stride, to.count}, false);
  touch(pipe, to, true);
  for (int64_t row = 0; row < to.count; ++row) {
    std::memmove(static_cast<char*>(const_cast<void*>(to.start)) + row * to.stride,
                 static_cast<const char*>(from.start) + row * from.stride, to.bytes);
  }
}

}  // namespace sim
