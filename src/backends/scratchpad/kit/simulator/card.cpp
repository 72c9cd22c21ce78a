// Queues, launches and barriers.
//
// If SIM_REPORT names a file, it gets the estimated times in nanoseconds, a line an event:
//
//     copy upload|download START END BYTES
//     launch KERNEL START END TASKS CLUSTERS_OF_A_UNION BYTES_READ BYTES_WRITTEN
//     work KERNEL SCALAR VECTOR MATRIX      its element operations, as state.h counts them
//     busy PIPE TIME          of the last launch, on the core where that pipe worked longest
//     span PIPE START END     of the last launch, on task 0
//     total BYTES_READ BYTES_WRITTEN SCALAR VECTOR MATRIX PERCENT_SCALAR      of all launches

#include <malloc.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "state.h"

namespace sim {
namespace {

struct Queue {
  double ns = 0;
};

struct Command {
  Queue* queue;
  Launch launch;  ///< Without a kernel, this is a copy.
  void* to;
  const void* from;
  int64_t bytes;
  bool uploads;
};

/// The cores of a Union task take turns, each up to its next barrier.
struct Fiber {
  enum State { kReady, kAtClusterBarrier, kAtTaskBarrier, kFinished };
  Core core;
  State state = kReady;
  ucontext_t context{};
};

std::vector<Command> commands;
double cores_free_ns = 0;
double links_free_ns[2] = {};
uint32_t epochs = 0;
ucontext_t scheduler;
Fiber* current = nullptr;
const Launch* launched = nullptr;

std::FILE* report_file() {
  static std::FILE* const file = std::fopen(
      std::getenv("SIM_REPORT") != nullptr ? std::getenv("SIM_REPORT") : "/dev/null", "w");
  if (file == nullptr) fail("cannot write the file that SIM_REPORT names");
  return file;
}

/// Ends the report when the program does.
struct GrandTotals : Totals {
  void add(const Totals& launch) {
    for (const int way : {0, 1}) main_bytes[way] += launch.main_bytes[way];
    scalar_work += launch.scalar_work;
    vector_work += launch.vector_work;
    matrix_work += launch.matrix_work;
  }
  ~GrandTotals() {
    const auto all = static_cast<double>(scalar_work + vector_work + matrix_work);
    std::fprintf(report_file(), "total %ld %ld %ld %ld %ld %.3f\n", main_bytes[0], main_bytes[1],
                 scalar_work, vector_work, matrix_work,
                 100 * static_cast<double>(scalar_work) / std::max(all, 1.0));
  }
} grand_totals;

std::vector<int> shuffled(int count) {
  static uint32_t state = 1;
  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) {
    state = state * 1664525 + 1013904223;
    order[i] = i;
    std::swap(order[i], order[(state >> 8) % (i + 1)]);
  }
  return order;
}

void run_fiber() {
  void* const* const given = launched->arguments;
  if (launched->kernel != nullptr) {
    launched->kernel(static_cast<uint8_t*>(given[0]), static_cast<uint8_t*>(given[1]),
                     static_cast<uint8_t*>(given[2]));
  } else {
    launched->char_kernel(static_cast<char*>(given[0]), static_cast<char*>(given[1]),
                          static_cast<char*>(given[2]));
  }
  if (!running->dirty_lines.empty()) fail("a scalar store to main memory never leaves the cache");
  drain_all();
  current->state = Fiber::kFinished;
}

/// Lets these cores go on, if all of them are at this barrier.
bool release(Fiber* begin, Fiber* end, Fiber::State barrier) {
  constexpr double kBarrierNs = 50;
  const auto takes_part = [&](const Fiber& fiber) {
    return barrier == Fiber::kAtClusterBarrier || fiber.core.task.core < kChip.cluster_cores;
  };
  if (std::any_of(begin, end,
                  [&](const Fiber& one) { return takes_part(one) && one.state != barrier; }))
    return false;
  double ns = 0;
  for (Fiber* fiber = begin; fiber < end; ++fiber) ns = std::max(ns, fiber->core.pipes[kScalar].ns);
  ++epochs;
  for (Fiber* fiber = begin; fiber < end; ++fiber) {
    if (!takes_part(*fiber)) continue;
    fiber->state = Fiber::kReady;
    fiber->core.pipes[kScalar].ns = ns + kBarrierNs;
    fiber->core.cluster_epoch = epochs;
    if (barrier == Fiber::kAtTaskBarrier) fiber->core.card_epoch = epochs;
  }
  return true;
}

void run_to_end(std::vector<Fiber>& fibers, int cluster_size) {
  constexpr size_t kStackBytes = 1 << 20;
  static std::vector<void*> stacks;
  while (stacks.size() < fibers.size()) stacks.push_back(std::malloc(kStackBytes));
  for (size_t i = 0; i < fibers.size(); ++i) {
    ucontext_t& context = fibers[i].context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[i];
    context.uc_stack.ss_size = kStackBytes;
    context.uc_link = &scheduler;
    makecontext(&context, run_fiber, 0);
  }
  Fiber* const end = fibers.data() + fibers.size();
  for (bool released = true; released;) {
    for (const int next : shuffled(static_cast<int>(fibers.size()))) {
      current = &fibers[next];
      running = &current->core;
      if (current->state == Fiber::kReady) swapcontext(&scheduler, &current->context);
    }
    running = nullptr;
    released = release(fibers.data(), end, Fiber::kAtTaskBarrier);
    for (Fiber* first = fibers.data(); first < end; first += cluster_size)
      released |= release(first, first + cluster_size, Fiber::kAtClusterBarrier);
  }
  for (const Fiber& fiber : fibers) {
    if (fiber.state == Fiber::kFinished) continue;
    fail("mismatched barrier: task %d waits for cores that have ended, or are at another",
         fiber.core.task.id);
  }
}

/// Runs one Block task or one Union task. Returns when it ends.
double run_job(const Launch& launch, int job, double start_ns, uint32_t epoch, double* busiest_ns) {
  const int cores = launch.clusters > 0 ? kChip.cluster_cores : 1;
  const int cluster_size = launch.clusters > 0 ? cores + 1 : 1;
  std::vector<Arrays> clusters(std::max(launch.clusters, 1));
  std::vector<Fiber> fibers(clusters.size() * cluster_size);
  for (int i = 0; i < static_cast<int>(fibers.size()); ++i) {
    Core& core = fibers[i].core;
    const int cluster = job * static_cast<int>(clusters.size()) + i / cluster_size;
    core.task = {cluster * cores + i % cluster_size % cores, launch.tasks, launch.cores,
                 launch.has_workspace, i % cluster_size};
    core.name = cluster * cluster_size + i % cluster_size + 1;
    core.cluster = launch.clusters > 0 ? &clusters[i / cluster_size] : nullptr;
    core.cluster_epoch = core.card_epoch = epoch;
    core.pipes[kScalar].ns = start_ns;
  }
  run_to_end(fibers, cluster_size);
  double end_ns = start_ns;
  for (Fiber& fiber : fibers) {
    end_ns = std::max(end_ns, fiber.core.pipes[kScalar].ns);
    for (int pipe = 0; pipe < kPipes; ++pipe)
      busiest_ns[pipe] = std::max(busiest_ns[pipe], fiber.core.busy_ns[pipe]);
    fiber.core.own.clear();
  }
  for (Arrays& cluster : clusters) cluster.clear();
  return end_ns;
}

void run_launch(const Launch& launch, Queue& queue) {
  constexpr double kLaunchNs = 2000;
  const double start_ns = std::max(queue.ns, cores_free_ns);
  const int width = std::max(launch.clusters * kChip.cluster_cores, 1);
  const int places = kChip.clusters * (launch.cores == kCubes ? 1 : kChip.cluster_cores) / width;
  std::vector<double> free_ns(places, start_ns + kLaunchNs);
  double busiest_ns[kPipes] = {};
  totals = {};
  totals.kernel = launch.name;
  launched = &launch;
  const uint32_t epoch = ++epochs;
  for (const int job : shuffled(launch.tasks / width)) {
    double& ns = *std::min_element(free_ns.begin(), free_ns.end());
    ns = run_job(launch, job, ns, epoch, busiest_ns);
  }
  queue.ns = cores_free_ns = *std::max_element(free_ns.begin(), free_ns.end());
  totals.kernel = nullptr;

  std::FILE* const file = report_file();
  std::fprintf(file, "launch %s %.0f %.0f %d %d %ld %ld\n", launch.name, start_ns, queue.ns,
               launch.tasks, launch.clusters, totals.main_bytes[0], totals.main_bytes[1]);
  std::fprintf(file, "work %s %ld %ld %ld\n", launch.name, totals.scalar_work, totals.vector_work,
               totals.matrix_work);
  grand_totals.add(totals);
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    const char* const name = kVendor.pipes[pipe];
    if (busiest_ns[pipe] > 0) std::fprintf(file, "busy %s %.0f\n", name, busiest_ns[pipe]);
    for (const Totals::Span span : totals.spans[pipe])
      std::fprintf(file, "span %s %.0f %.0f\n", name, span.start_ns, span.end_ns);
  }
}

void run_copy(const Command& copy) {
  constexpr double kStartNs = 1000;
  std::memcpy(copy.to, copy.from, copy.bytes);
  if (copy.queue == nullptr) return;
  double& link_ns = links_free_ns[copy.uploads ? 0 : 1];
  const double start_ns = std::max(copy.queue->ns, link_ns);
  copy.queue->ns = link_ns =
      start_ns + kStartNs + static_cast<double>(copy.bytes) / kChip.host_bytes_per_ns;
  std::fprintf(report_file(), "copy %s %.0f %.0f %ld\n", copy.uploads ? "upload" : "download",
               start_ns, link_ns, copy.bytes);
}

}  // namespace

void barrier(bool whole_task) {
  if (running->cluster == nullptr)
    fail("mismatched barrier: Block tasks cannot wait for each other");
  drain_all();
  current->state = whole_task ? Fiber::kAtTaskBarrier : Fiber::kAtClusterBarrier;
  swapcontext(&current->context, &scheduler);
}

void* new_queue() {
#ifdef M_TRIM_THRESHOLD
  // Every task allocates its scratchpads anew, and would otherwise fault them in again.
  mallopt(M_TRIM_THRESHOLD, 1 << 28);
  mallopt(M_MMAP_THRESHOLD, 1 << 24);
#endif
  return new Queue;
}

/// With no queue the copy happens at once, and waits for nothing.
void copy_with_host(void* queue, void* to, const void* from, int64_t bytes, bool uploads) {
  require_on_card(uploads ? to : from, bytes);
  const Command copy = {static_cast<Queue*>(queue), {}, to, from, bytes, uploads};
  queue != nullptr ? commands.push_back(copy) : run_copy(copy);
}

void enqueue(void* queue, const Launch& launch) {
  if (launch.clusters > kChip.clusters) {
    fail("%s is a Union%d task, but the card has %d clusters", launch.name, launch.clusters,
         kChip.clusters);
  }
  commands.push_back({static_cast<Queue*>(queue), launch, nullptr, nullptr, 0, false});
}

void wait_for(void* queue) {
  size_t count = commands.size();
  while (count > 0 && commands[count - 1].queue != queue) --count;
  for (size_t i = 0; i < count; ++i) {
    const Command& command = commands[i];
    command.launch.name != nullptr ? run_launch(command.launch, *command.queue) : run_copy(command);
  }
  commands.erase(commands.begin(), commands.begin() + static_cast<int64_t>(count));
}

}  // namespace sim
