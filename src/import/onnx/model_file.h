#pragma once

#include <filesystem>
#include <map>
#include <mutex>

#include "base/function_ref.h"
#include "io/mapped_file.h"

namespace tw::onnx {

/// A model's file, and the files of weights that it names. Copies share those.
class ModelFile : public MappedFile {
 public:
  ModelFile() = default;
  explicit ModelFile(MappedFile file) : MappedFile(std::move(file)) {}

  /// The file that the model calls `location`. Only the first call for it asks `find` for its
  /// path, so the file may be replaced or removed afterwards. Throws UserError.
  [[nodiscard]] MappedFile weights(std::string_view location,
                                   FunctionRef<std::string()> find) const {
    const std::scoped_lock lock(opened_->mutex);
    const std::string key = std::filesystem::path(location).lexically_normal();
    const auto found = opened_->files.find(key);
    if (found != opened_->files.end()) return found->second;
    return opened_->files.emplace(key, map_file(find())).first->second;
  }

 private:
  struct Opened {
    std::mutex mutex;
    std::map<std::string, MappedFile> files;
  };
  std::shared_ptr<Opened> opened_ = std::make_shared<Opened>();
};

}  // namespace tw::onnx
