#pragma once

#include <span>
#include <string>

#include "api/variant.h"
#include "runtime/program.h"
#include "targets/source/project.h"

namespace tw {

/// A request as one segment, which a standalone project can run, or else what stands in the way.
struct WholeRequest {
  const Step* step = nullptr;
  Sizes sizes;
  std::string obstacle;

  /// Throws the UserError that names the obstacle.
  void require_no_obstacle() const;
};

/// `inputs` are in the variant's order, and give the open sizes. With none, every open size is 1.
[[nodiscard]] WholeRequest whole_request(const Variant& variant, std::span<const Tensor> inputs);

/// The model's inputs and outputs. Throws UserError if one is text.
[[nodiscard]] ProjectPorts project_ports(const Variant& variant, const WholeRequest& whole);

}  // namespace tw
