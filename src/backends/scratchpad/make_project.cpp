#include "backends/scratchpad/make_project.h"

#include <map>

#include "backends/scratchpad/core_writer.h"
#include "backends/scratchpad/fit_tiles.h"
#include "backends/scratchpad/kit/files.h"
#include "backends/source/check_program.h"
#include "backends/source/scalar_text.h"
#include "plan/first_fit.h"

namespace tw::scratchpad {
namespace {

constexpr int64_t kTensorAlignment = 128;
constexpr int64_t kFaultRecordBytes = 64;

constexpr const char* kBitCasts = R"(
#define BIT_CAST(name, To, From) \
  FUNCTION To name(From from) {  \
    union { From from; To to; } both = {from}; \
    return both.to;              \
  }
BIT_CAST(float_of_bits, float, u32)
BIT_CAST(bits_of_float, i32, float)
)";

/// The shipped files that a project of this chip needs, under the names that they have there.
std::vector<ProjectFile> shipped_files(const Chip& chip) {
  const std::map<std::string, std::string, std::less<>> renamed = {
      {"device/tiles.h", "tiles.h"},
      {"device/scalar_math.h", "scalar_math.h"},
      {"device/soft_float.h", "soft_float.h"},
      {"tables/table.h", "simulator/tables/table.h"},
      {cat("tables/", chip.language, ".h"), cat("simulator/tables/", chip.language, ".h")},
      {cat("device/", chip.language, ".h"), "intrinsics.h"},
      {"host/host.cpp", "host.cpp"},
      {cat("host/", chip.language, ".h"), "vendor.h"},
      {cat("host/", chip.language, ".cmake"), "CMakeLists.txt"}};
  const std::string common = "simulator/";
  const std::string own = cat(common, chip.language, '/');
  std::vector<ProjectFile> files;
  for (const auto& [path, contents] : kit_files()) {
    std::string name;
    if (const auto found = renamed.find(path); found != renamed.end()) name = found->second;
    if (path.starts_with(own)) name = cat(common, path.substr(own.size()));
    if (path.starts_with(common) && std::ranges::count(path, '/') == 1) name = path;
    if (name.empty()) continue;
    std::string& text = files.emplace_back(ProjectFile{name, std::string(contents)}).contents;
    const std::string blank = "@ARCHITECTURE@";
    if (const size_t at = text.find(blank); at != std::string::npos)
      text.replace(at, blank.size(), chip.architecture);
  }
  files.push_back({"scalars.h", cat("#pragma once\n", scalar_functions(), kBitCasts)});
  files.push_back({"polynomials.h", scalar_polynomials()});
  files.push_back({"chip.toml", chip.description});
  std::string numbers =
      cat('"', dialect_of(chip).architecture.name, "\", ", chip.clusters, ", ", chip.cluster_cores,
          ", ", chip.local_bytes, ", ", chip.weight_bytes, ", ", chip.shared_bytes);
  for (const int64_t rate :
       {chip.main_bytes_per_us, chip.chip_bytes_per_us, chip.vector_floats_per_us,
        chip.matrix_products_per_us, chip.host_bytes_per_us})
    numbers += cat(", ", rate, "e-3");
  files.push_back(
      {"simulator/chip.cpp",
       cat("#include \"machine.h\"\n\nconst sim::Chip sim::kChip = {", numbers, "};\n")});
  return files;
}

class ProjectMaker {
 public:
  ProjectMaker(const ChipModel& model, const Routine& routine, const Step& step, Sizes sizes)
      : model_(model),
        dialect_(dialect_of(model.chip)),
        routine_(routine),
        segment_(std::get<SegmentStep>(step.action).segment),
        sizes_(std::move(sizes)) {
    constants_.add(segment_);
  }

  Project make(const ProjectPorts& ports, bool may_slice) {
    if (may_slice) choose_slices();
    for (const KernelUse& use : segment_.uses) lower(use);
    place_tensors();
    project_.files.push_back({cat("kernels.", dialect_.suffix), print_kernels()});
    project_.files.push_back({"plan.h", print_plan(ports)});
    for (ProjectFile& file : shipped_files(model_.chip)) project_.files.push_back(std::move(file));
    project_.files.push_back(check_header());
    project_.check = plan_check();
    add_data_files(project_.files, table_, constants_);
    tabulate_memory();
    return std::move(project_);
  }

 private:
  /// A tensor or a workspace in main memory, and the uses during which it is live.
  struct Allocation {
    Interval steps;
    int64_t bytes = 0;
    int64_t offset = 0;
  };
  struct Lowered {
    LoweredKernel kernel;
    std::string node;  ///< Of its first use.
  };

  [[nodiscard]] bool is_sliced(int slot) const {
    const Shape& shape = routine_.slots[slot].shape;
    return project_.slices > 1 && !shape.empty() && shape[0] == model_.batch;
  }

  /// Equal slices, each large enough to repay a launch of every kernel. The limits are guesses.
  void choose_slices() {
    constexpr int64_t kMostSlices = 4;
    constexpr int64_t kLeastSliceBytes = 1 << 20;
    if (!model_.batch.defined()) return;
    int64_t bytes = 0;
    for (const SegmentTensor& tensor : segment_.tensors) {
      if (tensor.home != SegmentTensor::Home::Slot) continue;
      const Shape& shape = routine_.slots[tensor.slot].shape;
      if (!shape.empty() && shape[0] == model_.batch) bytes += sizes_(tensor.bytes);
    }
    const int64_t batch = sizes_(model_.batch);
    project_.slices = std::clamp<int64_t>(bytes / kLeastSliceBytes, 1, kMostSlices);
    while (batch % project_.slices != 0) --project_.slices;
    sizes_.set(model_.batch, batch / project_.slices);
  }

  void lower(const KernelUse& use) {
    if (kernels_.contains(use.kernel)) return;
    kernels_[use.kernel] = {fit_to_chip(model_.kernels[use.kernel], cat("kernel_", use.kernel),
                                        sizes_, model_.chip, project_.checks),
                            use.name};
  }

  int add_allocation(Interval steps, int64_t bytes) {
    allocations_.push_back({steps, round_up(bytes, kTensorAlignment)});
    return static_cast<int>(allocations_.size()) - 1;
  }

  /// Gives every tensor and workspace its place in a queue's memory, and fills in the table.
  void place_tensors() {
    const Interval always{0, std::ssize(segment_.uses) + 1};
    for (const SegmentTensor& tensor : segment_.tensors) {
      const bool is_constant = tensor.home == SegmentTensor::Home::Constant;
      add_allocation(tensor.home == SegmentTensor::Home::Slot ? always : Interval{},
                     is_constant ? 0 : sizes_(tensor.bytes));
    }
    faults_ = add_allocation(always, model_.chip.cores() * kFaultRecordBytes);
    std::vector<int> allocation_of_entry;
    for (int64_t step = 0; step < std::ssize(segment_.uses); ++step) {
      const KernelUse& use = segment_.uses[step];
      const std::vector<Buffer>& built = model_.kernels[use.kernel].buffers;
      const LoweredKernel& kernel = kernels_.at(use.kernel).kernel;
      first_entries_.push_back(table_.size());
      auto operand = use.operands.begin();
      for (size_t i = 0; i < kernel.buffers.size(); ++i) {
        auto [allocation, first] =
            i < built.size() && built[i].is_parameter() ? *operand++ : KernelUse::Operand{};
        const Buffer& buffer = kernel.buffers[i];
        if (allocation >= 0 && buffer.scope == Scope::Weights) {
          first += constants_.offset_of(segment_.tensors[std::exchange(allocation, -1)].constant);
        } else if (allocation >= 0) {
          allocations_[allocation].steps = allocations_[allocation].steps.joined({step, step + 1});
        } else if (buffer.size.defined()) {
          allocation =
              add_allocation({step, step + 1}, sizes_(buffer.size) * byte_size(buffer.dtype));
        }
        table_.push_back(first);
        allocation_of_entry.push_back(allocation);
      }
      table_.push_back(0);
      allocation_of_entry.push_back(faults_);
    }
    project_.memory_bytes = first_fit(allocations_, static_cast<int>(always.end));
    for (size_t i = 0; i < table_.size(); ++i)
      table_[i] += allocation_of_entry[i] < 0 ? 0 : allocations_[allocation_of_entry[i]].offset;
  }

  std::string print_kernels() {
    std::string text = cat("// Generated by Tilewright for ", model_.chip.name(),
                           ", and for one set of sizes.\n\n#include \"tiles.h\"\n");
    for (const auto& [number, lowered] : kernels_) {
      for (const LoweredLaunch& launch : lowered.kernel.launches)
        text += cat("\n// ", c_string(lowered.node), '\n', dialect_.print_kernel(launch));
    }
    text += cat("\nvoid enqueue_kernels(", dialect_.queue_type,
                " queue, char* weights, char* memory, char* table, int only) {\n");
    for (int use = 0; use < std::ssize(segment_.uses); ++use) {
      const std::string& cast = dialect_.pointer_cast;
      const std::string arguments = cat(cast, "weights, ", cast, "memory, ", cast, "table + ",
                                        first_entries_[use] * sizeof(int64_t));
      for (const LoweredLaunch& launch : kernels_.at(segment_.uses[use].kernel).kernel.launches) {
        text += cat("  if (only < 0 || only == ", use, ") ",
                    dialect_.print_launch(launch, model_.chip, arguments), '\n');
        project_.launch_uses.push_back(use);
      }
    }
    return text + "}\n";
  }

  /// A step for each use, which `enqueue_kernels` makes by itself if that is its `only`.
  [[nodiscard]] CheckPlan plan_check() const {
    CheckPlan plan{model_.chip.name(), sizes_};
    for (const KernelUse& use : segment_.uses) {
      CheckStep step{static_cast<int>(plan.steps.size()),
                     cat("kernel_", use.kernel, " in kernels.", dialect_.suffix)};
      for (const KernelUse::Operand& operand : use.operands)
        step.offsets.push_back(operand.tensor < 0 ? 0 : allocations_[operand.tensor].offset);
      plan.steps.push_back(std::move(step));
    }
    return plan;
  }

  [[nodiscard]] std::string print_plan(const ProjectPorts& ports) const {
    const auto place = [&](int slot, bool /*is_output*/) {
      const auto tensor = std::ranges::find(segment_.tensors, slot, &SegmentTensor::slot);
      const bool is_read = tensor != segment_.tensors.end();
      return cat(is_read ? allocations_[tensor - segment_.tensors.begin()].offset : -1, ", ",
                 is_read ? sizes_(tensor->bytes) : 0, is_sliced(slot) ? ", true" : ", false");
    };
    return cat(print_ports(ports, place), print_checks(project_.checks),
               "constexpr int kSlices = ", project_.slices,
               ";\nconstexpr int kTasks = ", model_.chip.cores(),
               ";\nconstexpr size_t kFaultsAt = ", allocations_[faults_].offset,
               ";\nconstexpr size_t kMemoryBytes = ", project_.memory_bytes,
               ";\nconstexpr size_t kWeightBytes = ", constants_.bytes(),
               ";\nconstexpr size_t kTableBytes = ", table_.size() * sizeof(int64_t), ";\n");
  }

  void tabulate_memory() {
    std::vector<std::string> heading = {"kernel", "tasks"};
    for (const std::string& memory : dialect_.memory_names)
      heading.push_back(cat(memory, " bytes"));
    heading.emplace_back("scalar loops");
    project_.memory_table.push_back(heading);
    for (const auto& [number, lowered] : kernels_) {
      for (const LoweredLaunch& launch : lowered.kernel.launches) {
        const Footprint& size = launch.footprint;
        std::vector<std::string> row = {
            launch.name,
            cat(launch.tasks,
                launch.union_clusters > 0 ? cat(" Union", launch.union_clusters) : ""),
            cat(size.local_bytes()), cat(4 * size.weights), cat(8 * size.shared)};
        row.resize(heading.size() - 1);
        int loops = 0;
        for (const LoweredPhase& phase : launch.phases) loops += phase.scalar_loops;
        row.push_back(cat(loops));
        project_.memory_table.push_back(row);
      }
    }
  }

  const ChipModel& model_;
  const Dialect& dialect_;
  const Routine& routine_;
  const Segment& segment_;
  Sizes sizes_;
  DeviceConstants constants_;
  std::map<int, Lowered> kernels_;
  std::vector<Allocation> allocations_;  ///< The segment's tensors come first.
  int faults_ = 0;
  std::vector<int64_t> table_;
  std::vector<size_t> first_entries_;  ///< In the table, for each use.
  Project project_;
};

}  // namespace

Project make_project(const ChipModel& model, const Routine& routine, const Step& step, Sizes sizes,
                     const ProjectPorts& ports, bool may_slice) {
  return ProjectMaker(model, routine, step, std::move(sizes)).make(ports, may_slice);
}

}  // namespace tw::scratchpad
