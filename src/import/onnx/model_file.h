#pragma once

#include <map>
#include <mutex>

#include "io/mapped_file.h"

namespace tw::onnx {

/// A model's file, and the files of weights that it names. Copies share those.
class ModelFile : public MappedFile {
 public:
  ModelFile() = default;
  explicit ModelFile(MappedFile file) : MappedFile(std::move(file)) {}

  /// Reads a file only once, however many tensors lie in it. Throws UserError.
  [[nodiscard]] MappedFile weights(const std::string& weights_path) const {
    const std::scoped_lock lock(opened_->mutex);
    const auto found = opened_->files.find(weights_path);
    if (found != opened_->files.end()) return found->second;
    return opened_->files.emplace(weights_path, map_file(weights_path)).first->second;
  }

 private:
  struct Opened {
    std::mutex mutex;
    std::map<std::string, MappedFile> files;
  };
  std::shared_ptr<Opened> opened_ = std::make_shared<Opened>();
};

}  // namespace tw::onnx
