#include <algorithm>

#include "cli/commands.h"
#include "io/literals.h"
#include "io/write_file.h"
#include "load/full_toolchain.h"
#include "model/chunks.h"
#include "model/feeds.h"
#include "tensor_files/tensor_files.h"

namespace tw::cli {
namespace {

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kMostShown = 8;
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.size(), kMostShown); ++i) {
    const std::string element = format_element(tensor, i);
    text += cat(i > 0 ? " " : "", tensor.dtype() == DType::String ? quote(element) : element);
  }
  return tensor.size() > kMostShown ? text + " ..." : text;
}

std::vector<NamedTensor> run_with_progress(Model& model, const std::vector<NamedTensor>& inputs) {
  Progress progress;
  return run_in_chunks(model, inputs, [&](int64_t done, int64_t total) {
    progress.show(done, total, cat(with_commas(done), " of ", with_commas(total), " rows"));
  });
}

}  // namespace

std::vector<NamedTensor> read_inputs(const Arguments& arguments, const Model& model) {
  std::vector<std::string> named;
  for (const auto& [name, path] : arguments.input_files) named.push_back(name);
  const std::vector<DeclaredTensor> declared = model.summarize(named).inputs;
  const NoticeSink& notice = model.options().notice;

  std::vector<NamedTensor> inputs;
  if (!arguments.inputs_file.empty()) {
    inputs = read_tensors(map_file(arguments.inputs_file), declared, notice);
  }
  for (const std::string& name : named) {
    std::erase_if(inputs,
                  [&](const NamedTensor& input) { return same_tensor_name(input.name, name); });
  }
  for (const auto& [name, path] : arguments.input_files) {
    const DeclaredTensor* const known = find_declared(declared, name);
    const DeclaredTensor input = known != nullptr ? *known : DeclaredTensor{name};
    inputs.push_back({name, read_tensor(map_file(path), input, notice)});
  }
  return inputs;
}

int run(const Arguments& arguments) {
  if (!arguments.save_file.empty()) check_writable(arguments.save_file);
  Model model(arguments.model, arguments.options, full_toolchain());
  const std::vector<NamedTensor> outputs = run_with_progress(model, read_inputs(arguments, model));
  if (!arguments.save_file.empty()) save_tensors(arguments.save_file, outputs);
  // Anything more would spoil a file that is being piped.
  if (arguments.save_file == "/dev/stdout") return 0;
  Table table;
  for (const auto& [name, tensor] : outputs) {
    table.push_back({printable(name), cat(tensor.dtype(), tensor.dims()), first_values(tensor)});
  }
  print(format_table(table, Align::Left));
  return 0;
}

}  // namespace tw::cli
