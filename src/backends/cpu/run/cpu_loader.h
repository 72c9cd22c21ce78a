#pragma once

#include "backends/backend.h"

namespace tw {

/// The part of the CPU's back end that needs no compiler: it runs the code of .twm files.
class CpuLoader : public Backend {
 public:
  [[nodiscard]] bool has_device(std::string_view device) const final { return device == "cpu"; }
  void list_devices(DeviceList& list) const final;
  [[nodiscard]] Abilities abilities() const final {
    return {.keeps_budget = true, .saves_code = true, .precisions = {ProductPrecision::Bf16}};
  }
  [[nodiscard]] std::string objection_to_code(const std::string& target,
                                              const ModelOptions& options) const final;
  [[nodiscard]] std::unique_ptr<Executable> load_code(std::string_view bytes, const Blobs& blobs,
                                                      const ModelOptions& options) const final;
};

}  // namespace tw
