#include "backends/source/whole_request.h"

namespace tw {

void WholeRequest::require_no_obstacle() const {
  if (obstacle.empty()) return;
  throw UserError(cat("a standalone project cannot run ", obstacle),
                  "leave it out with --output or --input, or give other sizes with --inputs");
}

WholeRequest whole_request(const Program& program, const ExportRequest& request) {
  if (request.has_variables) return {.obstacle = "the update of its variables"};
  WholeRequest whole{.sizes = request.sizes};
  for (const Step& step : program.main.steps) {
    if (std::holds_alternative<SegmentStep>(step.action)) {
      whole.step = &step;
    } else if (const auto* require = std::get_if<RequireStep>(&step.action)) {
      if (whole.sizes(require->condition) == 0)
        return {.obstacle = cat(step.name, " with these sizes (", require->cause, ')')};
    } else {
      return {.obstacle = step.name};
    }
  }
  if (whole.step == nullptr) whole.obstacle = "a model with no outputs";
  return whole;
}

ProjectPorts project_ports(const Program& program, const ExportRequest& request) {
  const Routine& main = program.main;
  const auto port = [&](const std::string& name, int index) {
    const Slot& slot = main.slots[index];
    if (slot.dtype == DType::String) {
      throw UserError(cat(quote(name), " is text, which a standalone project cannot hold"),
                      "feed or fetch a numeric tensor in its place");
    }
    return ProjectPort{index, cat(quote(name), ' ', slot.dtype, request.sizes(slot.shape))};
  };
  ProjectPorts ports;
  for (size_t i = 0; i < main.inputs.size(); ++i)
    ports.inputs.push_back(port(request.input_names[i], main.inputs[i]));
  for (size_t i = 0; i < main.outputs.size(); ++i)
    ports.outputs.push_back(port(request.output_names[i], main.outputs[i]));
  return ports;
}

}  // namespace tw
