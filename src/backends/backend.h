#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/executable.h"
#include "base/trace.h"
#include "compiler/tunable.h"
#include "config/options.h"

namespace tw {

class Blobs;
class DeviceMemory;

/// What the rest of the product may ask of a back end and of its ProgramCode.
struct Abilities {
  bool has_kernels = true;      ///< It runs the passes, and there are kernels to profile.
  bool has_own_memory = false;  ///< Library calls and the deciding of loops stay on the host.
  bool keeps_budget = false;    ///< `ProgramCode::make_tiers`.
  bool saves_code = false;      ///< `ProgramCode::encode`, `objection_to_code` and `load_code`.
  bool exports = false;         ///< `ProgramCode::export_project`.
  bool needs_files = false;     ///< It puts a model's weights on the disk in order to run it.
  std::vector<ProductPrecision> precisions;  ///< Those that it takes besides float32.
};

/// What `tilewright devices` shows.
struct DeviceList {
  struct Usable {
    std::string device;
    std::string target;
    std::string description;
  };
  std::vector<Usable> usable;
  std::vector<std::pair<std::string, UserError>> unusable;  ///< By the name of an API.
};

/// One family of devices. registry.h finds it by `--device` and `--target`, and nothing else asks
/// which one it is. It keeps no state. Every call may throw UserError.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual bool has_device(std::string_view device) const = 0;
  /// Whether a target alone chooses this back end, so that code can be made for an absent device.
  [[nodiscard]] virtual bool has_target(std::string_view /*target*/) const { return false; }
  virtual void list_devices(DeviceList& list) const = 0;

  [[nodiscard]] virtual Abilities abilities() const = 0;
  [[nodiscard]] virtual Preferences preferences(const CompileOptions& /*options*/) const {
    return {};
  }

  /// Makes a graph ready to run, once for all values of its symbolic sizes.
  [[nodiscard]] virtual std::unique_ptr<Executable> compile(const Graph& graph,
                                                            const ModelOptions& options) const = 0;

  /// Why code that was saved for `target` will not do, or nothing.
  [[nodiscard]] virtual std::string objection_to_code(const std::string& /*target*/,
                                                      const ModelOptions& /*options*/) const {
    return "holds no code for this device";
  }
  /// Null if the code itself shows that it will not do.
  [[nodiscard]] virtual std::unique_ptr<Executable> load_code(
      std::string_view /*bytes*/, const Blobs& /*blobs*/, const ModelOptions& /*options*/) const {
    return nullptr;
  }

  /// The memory of the options' device, if other libraries can share it by DLPack.
  [[nodiscard]] virtual std::shared_ptr<DeviceMemory> shared_memory(
      const ModelOptions& /*options*/) const {
    return nullptr;
  }

  [[nodiscard]] virtual bool can_tune(const ModelOptions& /*options*/) const { return false; }
  [[nodiscard]] virtual std::unique_ptr<Tunable> make_tunable(
      const Graph& /*graph*/, const ModelOptions& /*options*/) const {
    return nullptr;
  }

  /// For a device whose traces do not name it: its name, and the limits of so many workers on a
  /// request that touches `footprint` bytes.
  [[nodiscard]] virtual std::optional<std::pair<std::string, Roofline>> measure_roofline(
      const ModelOptions& /*options*/, int /*workers*/, int64_t /*footprint*/) const {
    return std::nullopt;
  }
};

}  // namespace tw
