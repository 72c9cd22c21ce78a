#include "backends/gpu/codegen/gpu_target.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace tw {
namespace {

/// Whether `name` is `prefix` and then two or three digits.
bool is_numbered(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return (name.size() == 2 || name.size() == 3) &&
         name.find_first_not_of("0123456789") == std::string_view::npos;
}

/// The shared memory that a block may ask for, after the CUDA programming guide's table of compute
/// capabilities. An architecture that is not named gets the least of its kind.
int64_t most_shared_kib(int architecture) {
  switch (architecture) {
    case 70:
    case 72: return 96;
    case 75: return 64;
    case 80:
    case 87: return 163;
    case 90:
    case 100:
    case 103: return 227;
    default: return architecture < 80 ? 48 : 99;
  }
}

}  // namespace

GpuTarget gpu_target(std::string_view name) {
  GpuTarget target{.name = std::string(name)};
  if (is_numbered(name, "cuda:sm_")) {
    const int architecture = std::stoi(target.architecture().substr(3));
    // Earlier architectures lack `cp.async`, and the shapes in mma_instructions.h.
    target.has_tensor_cores = architecture >= 80;
    target.most_shared_bytes = most_shared_kib(architecture) << 10;
    return target;
  }

  target.has_shuffle = false;
  target.blocks_may_wait = false;
  target.compute_units = 32;  // A guess, for a device that is absent.
  if (is_numbered(name, "musa:mp_")) {
    target.dialect = GpuDialect::Musa;
    // The S80, S3000 and S4000. The vendor's own code shuffles on none but later cards.
    if (name < "musa:mp_3") {
      target.warp_size = 128;
      target.shared_bytes = target.most_shared_bytes = 28 << 10;
    }
    return target;
  }
  if (name == "opencl:cl_1_2") {
    target.dialect = GpuDialect::OpenCl;
    target.shared_bytes = target.most_shared_bytes = 32 << 10;
    return target;
  }
  throw UserError(cat("there is no target ", quote(name)),
                  "name the architecture, as in cuda:sm_90, musa:mp_21 or opencl:cl_1_2");
}

GpuTarget gpu_target(const DeviceInfo& device) {
  constexpr int kFewestThreads = 16;
  constexpr int64_t kLeastSharedBytes = 8 << 10;
  if (device.max_block_threads < kFewestThreads || device.shared_bytes < kLeastSharedBytes) {
    throw UserError(cat(device.id(), " has blocks of only ", device.max_block_threads,
                        " threads and ", device.shared_bytes, " bytes"),
                    "choose another device");
  }
  GpuTarget target = gpu_target(device.target());
  target.card = device.name;
  target.warp_size = device.warp_size;
  target.block_threads = static_cast<int>(
      std::bit_floor<unsigned>(std::min(target.block_threads, device.max_block_threads)));
  target.shared_bytes = std::min(target.shared_bytes, device.shared_bytes);
  if (target.dialect != GpuDialect::Cuda) target.most_shared_bytes = target.shared_bytes;
  target.compute_units = device.compute_units;
  target.has_float64 = device.has_doubles;
  target.blocks_may_wait = device.blocks_may_wait;
  return target;
}

}  // namespace tw
