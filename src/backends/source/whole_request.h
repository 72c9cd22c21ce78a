#pragma once

#include <string>

#include "backends/source/project.h"
#include "runtime/program_code.h"

namespace tw {

/// A request as one segment, which a standalone project can run, or else what stands in the way.
struct WholeRequest {
  const Step* step = nullptr;
  Sizes sizes;
  std::string obstacle;

  /// Throws the UserError that names the obstacle.
  void require_no_obstacle() const;
};

[[nodiscard]] WholeRequest whole_request(const Program& program, const ExportRequest& request);

/// The model's inputs and outputs. Throws UserError if one is text.
[[nodiscard]] ProjectPorts project_ports(const Program& program, const ExportRequest& request);

}  // namespace tw
