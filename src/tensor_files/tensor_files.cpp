#include "tensor_files/tensor_files.h"

#include <algorithm>

#include "base/error.h"
#include "import/onnx/source.h"
#include "io/csv.h"
#include "io/encoding.h"
#include "io/json.h"
#include "io/npy.h"
#include "io/write_file.h"
#include "io/wrong_file.h"
#include "io/zip.h"
#include "model/feeds.h"

namespace tw {
namespace {

/// A table's title may start with a bracket too, as in `[draft] inputs`.
bool looks_like_json(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('{') || text.starts_with("//")) return true;
  if (!text.starts_with('[')) return false;
  return trimmed(text.substr(1)).find_first_of("[]{\"-0123456789tfnNI") == 0;
}

/// Text copied from Markdown comes between lines of backticks. Line numbers stay as they are.
std::string_view without_code_fence(std::string_view text) {
  constexpr std::string_view kFence = "```";
  const size_t start = text.find('\n');
  const size_t end = text.rfind(kFence);
  const bool fenced = text.starts_with(kFence) && trimmed(text).ends_with(kFence) && start < end;
  return fenced ? text.substr(start, end - start) : text;
}

std::vector<NamedTensor> read_any_format(const MappedFile& file,
                                         std::span<const DeclaredTensor> inputs,
                                         const NoticeSink& notice) {
  refuse_stand_ins(file);
  if (looks_like_zip(file.bytes)) return read_npz(file);
  if (looks_like_npy(file.bytes)) return {{"", read_npy(file)}};
  if (looks_like_text(file.bytes)) {
    std::vector<TensorHint> hints;
    for (const DeclaredTensor& input : inputs)
      hints.push_back({input.name, input.dtype, input.dims});
    const std::string decoded = decode_text(file.bytes);
    const std::string_view text = without_code_fence(decoded);
    return looks_like_json(text) ? read_json(text, file.path, hints)
                                 : read_csv(text, file.path, hints, notice);
  }
  // A TensorProto starts with its sizes, plain or packed, or with its type.
  if (file.bytes.find_first_of("\x08\x0a\x10") != 0) {
    throw UserError(cat(quote(file.path),
                        " is not .npz, .npy or an ONNX TensorProto, and has control characters "
                        "that JSON and CSV do not"),
                    "save the inputs in one of these, as with numpy.savez");
  }
  auto [name, tensor] = onnx::read_tensor_file(file);
  return {{std::move(name), std::move(tensor)}};
}

/// Takes a lone tensor without a name for the only one of `declared`, which are the model's `role`.
void name_lone_tensor(std::vector<NamedTensor>& tensors, const MappedFile& file,
                      std::span<const DeclaredTensor> declared, const char* role,
                      const char* option) {
  if (tensors.size() != 1) return;
  std::string& name = tensors[0].name;
  // `arr_0` is what numpy.savez calls an array given without a keyword.
  const bool nameless =
      name.empty() || (name == "arr_0" && find_declared(declared, name) == nullptr);
  if (!nameless) return;
  if (declared.size() != 1) {
    throw UserError(cat(quote(file.path), " holds one tensor without a name, and the model has ",
                        declared.size(), ' ', role),
                    cat("say which one it is, with ", option));
  }
  name = declared[0].name;
}

}  // namespace

std::vector<NamedTensor> read_tensors(const MappedFile& file,
                                      std::span<const DeclaredTensor> inputs,
                                      const NoticeSink& notice) {
  std::vector<NamedTensor> tensors = read_any_format(file, inputs, notice);
  name_lone_tensor(tensors, file, inputs, "inputs", "--input NAME=FILE");
  return tensors;
}

std::vector<NamedTensor> read_outputs(const MappedFile& file,
                                      std::span<const DeclaredTensor> outputs,
                                      const NoticeSink& notice) {
  std::vector<NamedTensor> tensors = read_any_format(file, outputs, notice);
  if (tensors.empty())
    throw UserError(cat(quote(file.path), " holds no tensor"), "save at least one output in it");
  name_lone_tensor(tensors, file, outputs, "outputs", "--output NAME");
  return tensors;
}

Tensor read_tensor(const MappedFile& file, const DeclaredTensor& input, const NoticeSink& notice) {
  const std::vector<NamedTensor> tensors = read_any_format(file, {&input, 1}, notice);
  for (const auto& [name, tensor] : tensors) {
    if (tensors.size() == 1 || same_tensor_name(name, input.name)) return tensor;
  }
  throw UserError(cat(quote(file.path), " holds ", tensors.size(), " tensors, and none is named ",
                      quote(input.name)),
                  "give a file with one tensor, or use --inputs");
}

void save_tensors(const std::string& path, std::span<const NamedTensor> tensors) {
  const std::string name = lowered(path);
  if (name.ends_with(".json")) {
    write_file(path, format_json(tensors));
  } else if (name.ends_with(".csv")) {
    write_file(path, format_csv(tensors));
  } else if (!name.ends_with(".npy")) {
    write_file(path, format_npz(tensors));
  } else if (tensors.size() == 1) {
    write_file(path, format_npy(tensors[0].tensor));
  } else {
    throw UserError(
        cat("there are ", tensors.size(), " outputs, and ", quote(path), " can hold one"),
        "choose one with --output, or save as .npz");
  }
}

}  // namespace tw
