#include "backends/source/expected_values.h"

#include <algorithm>
#include <numeric>

#include "backends/source/check_program.h"
#include "base/error.h"
#include "compiler/optimized_graph.h"
#include "graph/flops.h"
#include "graph/interpreter.h"
#include "graph/tolerance.h"
#include "saved/release_name.h"

namespace tw {
namespace {

constexpr int64_t kMostResultBytes = 128 << 20;  // A guess at what is still easy to copy about.

/// Text that cannot start another line of `steps.txt` or of the report.
std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text;
}

/// Runs the reference interpreter, which drops each value after its last reader.
void interpret_values(const Graph& graph, std::span<const Tensor> inputs,
                      FunctionRef<void(ValueId, const Tensor&)> observe) {
  std::vector<int> readers(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  std::vector<Tensor> values(graph.value_count());
  Sizes sizes;
  auto next_input = inputs.begin();
  for (const Node& node : graph.nodes()) {
    std::vector<Tensor> operands;
    if (node.as<Input>() != nullptr) operands.push_back(*next_input++);
    for (const ValueId input : node.inputs) {
      operands.push_back(values[input]);
      if (--readers[input] == 0) values[input] = Tensor();
    }
    const std::vector<Tensor> results = evaluate_node(graph, node, operands, sizes);
    for (size_t i = 0; i < results.size(); ++i) {
      observe(node.outputs[i], results[i]);
      if (readers[node.outputs[i]] > 0) values[node.outputs[i]] = results[i];
    }
  }
}

/// Elements 0, `stride`, twice `stride` and so on.
std::string every_nth_element(const Tensor& tensor, int64_t stride) {
  const auto* const data = reinterpret_cast<const char*>(tensor.data());
  if (stride == 1) return {data, data + tensor.bytes()};
  const int bytes = byte_size(tensor.dtype());
  std::string kept;
  for (int64_t i = 0; i < tensor.size(); i += stride) kept.append(data + i * bytes, bytes);
  return kept;
}

/// Tensor cores round some factors in registers, where the graph does not show it. The shares are
/// guesses: five to ten roundings of the type.
Tolerance tolerance_of(const Tensor& reals, ProductPrecision precision) {
  const double least = precision == ProductPrecision::F32    ? 0
                       : precision == ProductPrecision::Bf16 ? 2e-2
                                                             : 5e-3;
  return scaled_to(reals, {std::max(relative_part({}, reals.dtype()), least),
                           std::max(absolute_part({}, reals.dtype()), least)});
}

/// The fields of a tensor's line in `steps.txt`, which check_program.cpp describes.
std::string tensor_fields(const Tensor& tensor, int64_t offset, int64_t stride,
                          ProductPrecision precision) {
  const Tensor reals = as_reals(tensor);
  const DType dtype = reals.dtype();
  const Tolerance tolerance = tolerance_of(reals, precision);
  const char integers = is_unsigned(dtype) ? 'u' : 'i';
  const char floats = dtype == DType::BF16 ? 'b' : 'f';
  return cat(is_float(dtype) ? floats : integers, ' ', byte_size(dtype), ' ', reals.size(), ' ',
             offset, ' ', stride, ' ', absolute_part(tolerance, dtype), ' ',
             relative_part(tolerance, dtype), ' ');
}

class ExpectedValues {
 public:
  ExpectedValues(const Program& program, const ExportRequest& request, const WholeRequest& whole,
                 const CheckPlan& plan)
      : program_(program),
        request_(request),
        plan_(plan),
        optimized_(*program.optimized),
        graph_(optimized_.graph),
        segment_(std::get<SegmentStep>(whole.step->action)),
        outputs_(graph_.outputs().size()) {
    for (const CheckStep& step : plan.steps) {
      for (const auto& [value, offset] : written_by(step)) results_[value].offset = offset;
    }
  }

  /// Adds the files of values, and returns the lines of `steps.txt`. Throws UserError, and then
  /// adds nothing, if the model refuses the inputs.
  std::string add_files(std::vector<ProjectFile>& files) {
    const std::vector<Tensor>& inputs = request_.check_inputs.value();
    interpret(inputs);
    for (size_t i = 0; i < inputs.size(); ++i)
      files.push_back({cat("check/input", i, ".bin"), every_nth_element(inputs[i], 1)});

    std::string lines;
    std::string results;
    for (const CheckStep& step : plan_.steps) {
      lines += cat("step ", step.source, ", for ", on_one_line(use_of(step).name), '\n');
      for (const auto& [value, offset] : written_by(step)) {
        lines += results_.at(value).line;
        results += std::exchange(results_.at(value).elements, {});
      }
    }
    files.push_back({"check/results.bin", std::move(results)});
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& output = outputs_[i];
      lines += cat("output ", tensor_fields(output, 0, 1, optimized_.precision), "the output ",
                   quote(request_.output_names[i]), ", ", output.dtype(), output.dims(), '\n');
      files.push_back({cat("check/expected", i, ".bin"), every_nth_element(output, 1)});
    }
    return lines;
  }

 private:
  struct Result {
    int64_t offset = 0;
    std::string line;
    std::string elements;
  };

  [[nodiscard]] const KernelUse& use_of(const CheckStep& step) const {
    return segment_.segment.uses[step.use];
  }

  /// The values that are complete after a step, and their offsets. Text has only addresses.
  [[nodiscard]] std::vector<std::pair<ValueId, int64_t>> written_by(const CheckStep& step) const {
    const KernelUse& use = use_of(step);
    std::vector<std::pair<ValueId, int64_t>> written;
    for (size_t i = 0; i < step.offsets.size(); ++i) {
      const int tensor = use.operands[i].tensor;
      if (tensor < 0 || !program_.kernels[use.kernel].parameters[i].written) continue;
      const ValueId value = optimized_.values.at({segment_.number, tensor});
      if (graph_.type(value).dtype != DType::String) written.emplace_back(value, step.offsets[i]);
    }
    return written;
  }

  /// The most bytes of one result that can be kept, if all are to fit.
  [[nodiscard]] int64_t most_kept_bytes() const {
    Dims sizes;
    for (const auto& [value, result] : results_) {
      const TensorType& type = graph_.type(value);
      sizes.push_back(element_count(plan_.sizes(type.shape)) * byte_size(type.dtype));
    }
    std::ranges::sort(sizes);
    int64_t left = kMostResultBytes;
    for (int64_t i = 0; i < std::ssize(sizes); left -= sizes[i++]) {
      const int64_t share = left / (std::ssize(sizes) - i);
      if (sizes[i] > share) return std::max<int64_t>(share, 1);
    }
    return kMostResultBytes;
  }

  void interpret(const std::vector<Tensor>& inputs) {
    const int64_t most_bytes = most_kept_bytes();
    const auto note_result = [&](ValueId value, const Tensor& tensor) {
      if (const auto found = results_.find(value); found != results_.end())
        keep(value, tensor, most_bytes, found->second);
    };
    std::vector<Tensor> first_slice;
    bool is_sliced = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Dims dims = plan_.sizes(program_.main.slots[program_.main.inputs[i]].shape);
      is_sliced |= dims != inputs[i].dims();
      first_slice.push_back(Tensor::borrow(inputs[i].dtype(), dims, inputs[i].data()));
    }
    interpret_values(graph_, inputs, [&](ValueId value, const Tensor& tensor) {
      if (!is_sliced) note_result(value, tensor);
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (graph_.outputs()[i].value == value) outputs_[i] = tensor;
      }
    });
    if (is_sliced) interpret_values(graph_, first_slice, note_result);
  }

  void keep(ValueId value, const Tensor& tensor, int64_t most_bytes, Result& result) const {
    const Tensor reals = as_reals(tensor);
    int64_t stride = std::max<int64_t>((reals.bytes() + most_bytes - 1) / most_bytes, 1);
    // A stride that shared a factor with a row's length would never meet some columns.
    while (stride > 1 && std::gcd(stride, reals.size()) != 1) ++stride;
    result.line = cat("result ", tensor_fields(tensor, result.offset, stride, optimized_.precision),
                      "the result of ", on_one_line(describe(graph_.producer(value).origins)), ", ",
                      tensor.dtype(), tensor.dims(), '\n');
    result.elements = every_nth_element(reals, stride);
  }

  const Program& program_;
  const ExportRequest& request_;
  const CheckPlan& plan_;
  const OptimizedGraph& optimized_;
  const Graph& graph_;
  const SegmentStep& segment_;
  std::map<ValueId, Result> results_;
  std::vector<Tensor> outputs_;
};

/// The lines of `steps.txt` that follow its first.
std::string expected_lines(std::vector<ProjectFile>& files, const Program& program,
                           const ExportRequest& request, const WholeRequest& whole,
                           const CheckPlan& plan) {
  constexpr int64_t kFlopsWorthANotice = 20'000'000'000;  // A guess.
  if (!request.check_inputs) return "missing it was written with --no-expected\n";
  std::string reason = "a .twm file's code does not say what its kernels compute; use the model";
  if (program.optimized != nullptr) {
    if (whole.sizes(contraction_flops(program.optimized->graph)) > kFlopsWorthANotice)
      request.notice("the reference interpreter will take a while; --no-expected leaves it out");
    try {
      return ExpectedValues(program, request, whole, plan).add_files(files);
    } catch (const UserError& error) {
      reason = cat(error.cause(), "; give other inputs with --inputs");
    }
  }
  request.notice("the project has no expected values: " + reason);
  return cat("missing ", on_one_line(reason), '\n');
}

}  // namespace

void add_expected_values(std::vector<ProjectFile>& files, const Program& program,
                         const ExportRequest& request, const WholeRequest& whole,
                         const CheckPlan& plan) {
  const std::string lines = expected_lines(files, program, request, whole, plan);
  const std::string_view precision =
      kProductPrecisionNames[program.optimized != nullptr
                                 ? static_cast<size_t>(program.optimized->precision)
                                 : 0];
  files.push_back({"check/steps.txt",
                   cat("about Tilewright ", release_name(), " for ", on_one_line(plan.target),
                       precision != "f32" ? cat(" in ", precision) : "", ", with ",
                       request.sizes_are_given ? "given" : "seeded", " inputs\n", lines)});
  files.push_back(check_script());
}

}  // namespace tw
