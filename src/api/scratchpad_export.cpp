#include "api/scratchpad_export.h"

#include "api/whole_request.h"
#include "targets/scratchpad/simulated_card.h"

namespace tw {

std::vector<std::vector<std::string>> lower_for_scratchpad(const Variant& variant,
                                                           std::span<const Tensor> inputs,
                                                           const std::string& directory) {
  const WholeRequest whole = whole_request(variant, inputs);
  if (directory.empty() && !whole.obstacle.empty())
    return {{cat("Its kernels get their sizes in a request, because of ", whole.obstacle)}};
  whole.require_no_obstacle();
  const Program& program = *variant.program();
  const scratchpad::Project project =
      make_project(dynamic_cast<const scratchpad::SimulatedCard&>(*program.runner).model(),
                   program.main, *whole.step, whole.sizes, project_ports(variant, whole));
  if (!directory.empty()) write_project(project.files, directory);
  return project.memory_table;
}

}  // namespace tw
