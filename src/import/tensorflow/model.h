#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "import/tensorflow/body.h"
#include "import/tensorflow/checkpoint.h"
#include "io/mapped_file.h"

namespace tw::tf {

/// The contents of a variable, or of a lookup table.
struct Resource {
  Tensor values;
  Tensor keys;
  Tensor slots;  ///< See library::index_keys.
};
/// By shared name.
using Resources = std::map<std::string, Resource, std::less<>>;

/// A Body and the order in which to convert it.
struct Procedure {
  explicit Procedure(Body linked) : body(std::move(linked)), steps(structure(body)) {}

  Body body;
  Region steps;
};

/// A parsed model file, and what all imports of it share. Safe to use from many threads.
class ModelFile {
 public:
  /// Reads the checkpoint and the assets too, so that all imports see them as they are now.
  explicit ModelFile(MappedFile file);

  [[nodiscard]] const MappedFile& file() const { return file_; }
  [[nodiscard]] const MetaGraph& meta() const { return meta_; }
  [[nodiscard]] const GraphDef& graph() const { return meta_.graph; }

  /// `caller` is blamed if there is no such function.
  [[nodiscard]] const Procedure& function(std::string_view name, const NodeDef& caller) const;

  /// The variables and tables as loading leaves them. On first use this converts the graph's own
  /// restoring and initialising nodes, whose results are all constants.
  [[nodiscard]] const Resources& resources() const;

  /// The path of the checkpoint's files, without their endings.
  [[nodiscard]] std::string checkpoint_prefix() const;

  /// Opened on first use.
  [[nodiscard]] const Checkpoint& checkpoint() const;

  /// Reads the asset with the last part of `path` as its name, which must lie in the model's
  /// folder.
  [[nodiscard]] MappedFile asset(std::string_view path) const;

 private:
  MappedFile file_;
  MetaGraph meta_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<std::string_view, Procedure> functions_;
  mutable std::optional<Checkpoint> checkpoint_;
  mutable std::optional<Resources> resources_;
};

}  // namespace tw::tf
