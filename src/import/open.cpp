#include "import/open.h"

#include <filesystem>

#include "base/error.h"
#include "import/onnx/source.h"
#include "import/tensorflow/source.h"
#include "io/encoding.h"
#include "io/mapped_file.h"
#include "io/wrong_file.h"

namespace tw {
namespace {

/// A format that people take for one of ours, known by `magic` at `offset`.
struct ForeignFormat {
  size_t offset;
  std::string_view magic;
  std::string_view description;
  std::string_view remedy;
};

constexpr std::string_view kExportModel = "export the model as ONNX or as a SavedModel";

constexpr ForeignFormat kForeignFormats[] = {
    {0, "PK\3\4", "a ZIP archive, as .npz, .keras and PyTorch files are",
     "unpack it if it holds a SavedModel; otherwise export the model as ONNX or as a SavedModel"},
    {0, "\x93NUMPY", "a NumPy array", "give the model first, and arrays with --input"},
    {0, "\x89HDF", "an HDF5 file, as Keras saves", "load it in Keras and call model.export"},
    {4, "TFL3", "a TensorFlow Lite model", "use the SavedModel that it was converted from"},
    {4, "ORTM", "a model in ONNX Runtime's own format", "use the ONNX file that it was made from"},
    {0, "\x89TWM", "a compiled model that is damaged or comes through a pipe",
     "give the path of the .twm file itself, copied in binary mode"},
    {0, "GGUF", "a GGUF file", kExportModel},
    {0, "\x80\x02", "a Python pickle", kExportModel},
    {0, "\x80\x04\x95", "a Python pickle", kExportModel},
    {6, std::string_view("\0\0{\"", 4), "a safetensors file, with weights but no graph",
     kExportModel},
    {257, std::string_view("ustar\0", 6), "a tar archive", "unpack it first"},
    {257, "ustar  ", "a tar archive", "unpack it first"},
};

void refuse_foreign_formats(const MappedFile& file) {
  for (const ForeignFormat& format : kForeignFormats) {
    if (file.bytes.size() > format.offset &&
        file.bytes.substr(format.offset).starts_with(format.magic)) {
      throw UserError(cat(quote(file.path), " is ", format.description, ", and not a GraphDef, a ",
                          "SavedModel or an ONNX model"),
                      std::string(format.remedy));
    }
  }
}

/// Empty if the folder has none.
std::string saved_model_file_in(const std::string& folder) {
  std::error_code ignored;
  for (const char* name : {"/saved_model.pb", "/saved_model.pbtxt"}) {
    if (std::filesystem::exists(folder + name, ignored)) return folder + name;
  }
  return "";
}

}  // namespace

std::unique_ptr<ModelSource> open_model(const std::string& path,
                                        const std::function<MappedFile(const std::string&)>& read) {
  std::error_code ignored;
  const std::string file_path =
      std::filesystem::is_directory(path, ignored) ? saved_model_file_in(path) : path;
  if (file_path.empty() && !path.empty()) {
    throw UserError(cat(quote(path), " is a folder without a saved_model.pb"),
                    "give a model file, or the folder of a SavedModel");
  }
  return open_model(read(file_path));
}

std::unique_ptr<ModelSource> open_model(MappedFile file) {
  refuse_stand_ins(file);
  refuse_foreign_formats(file);
  if (looks_like_text(file.bytes)) {
    if (trimmed(decode_text(file.bytes.substr(0, 64))).starts_with('{')) {
      throw UserError(
          cat(quote(file.path), " is JSON, and not a GraphDef, a SavedModel or an ONNX model"),
          "give the model first, and its inputs with --inputs");
    }
    return tf::open_text(file);
  }
  if (onnx::looks_like_model(file.bytes)) return onnx::open_model(file);
  return tf::open_binary(std::move(file));
}

}  // namespace tw
