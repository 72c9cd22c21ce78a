#include "import/tensorflow/model.h"

#include <filesystem>

#include "base/strings.h"
#include "import/tensorflow/importer.h"
#include "io/protobuf.h"

namespace tw::tf {
namespace {

namespace fs = std::filesystem;

/// The nodes that give variables and tables their contents, in the order in which to run them.
std::vector<TensorName> loading_nodes(const MetaGraph& meta, bool has_checkpoint) {
  std::vector<TensorName> nodes;
  const auto add = [&](std::string_view name) {
    nodes.push_back({parse_tensor_name(name).node, TensorName::kControlPort});
  };
  if (has_checkpoint && !meta.restore_node.empty()) add(meta.restore_node);
  if (!meta.init_node.empty()) {
    add(meta.init_node);
    return nodes;
  }
  // A frozen graph does not name its initialiser, but keeps the nodes that fill its tables.
  for (const NodeDef& node : meta.graph.nodes.all) {
    const bool imports = node.op.starts_with("LookupTableImport") && meta.restore_node.empty();
    if (imports || node.op.starts_with("InitializeTable")) add(node.name);
  }
  return nodes;
}

void require_folder(const MappedFile& model, const std::string& needed) {
  if (model.has_folder()) return;
  throw UserError(cat("the model needs ", needed, ", and a model given as bytes has no folder"),
                  "load the model by its path");
}

Resources load_resources(const ModelFile& model) {
  const MetaGraph& meta = model.meta();
  Builder builder;
  std::vector<TensorName> arguments;
  Items paths;
  const auto feed_path = [&](std::string_view tensor, std::string_view path) {
    arguments.push_back(parse_tensor_name(tensor));
    paths.emplace_back(builder.constant(string_tensor({}, std::span(&path, 1))));
  };
  feed_path(meta.checkpoint_path_tensor, "");
  for (const Asset& asset : meta.assets) feed_path(asset.tensor, asset.filename);

  std::error_code ignored;
  const bool has_checkpoint =
      model.file().has_folder() && fs::exists(model.checkpoint_prefix() + ".index", ignored);
  const Procedure loading(link_graph(meta.graph, arguments, loading_nodes(meta, has_checkpoint)));
  Resources resources;
  Importer(model, builder, &resources).run(loading, paths);
  return resources;
}

}  // namespace

ModelFile::ModelFile(MappedFile file)
    : file_(std::move(file)), meta_(read_meta_graph(file_.bytes)) {
  try {
    read_protobuf(file_, "a TensorFlow model", [&] { static_cast<void>(resources()); });
  } catch (const UserError&) {
    return;  // An import that needs them tries again, and reports it.
  }
}

const Procedure& ModelFile::function(std::string_view name, const NodeDef& caller) const {
  const FunctionDef* function = graph().function(name);
  if (function == nullptr) {
    throw UserError(
        cat(describe(caller), " calls the function ", quote(name), ", which is not in the file"),
        "export the model again, with its function library");
  }
  const std::scoped_lock lock(mutex_);
  const auto found = functions_.find(name);
  if (found != functions_.end()) return found->second;
  return functions_.emplace(function->name, link_function(graph(), *function)).first->second;
}

const Resources& ModelFile::resources() const {
  const std::scoped_lock lock(mutex_);
  if (!resources_) resources_ = load_resources(*this);
  return *resources_;
}

std::string ModelFile::checkpoint_prefix() const {
  fs::path path = file_.path;
  if (meta_.format.ends_with("MetaGraph")) return path.replace_extension().string();
  return (path.parent_path() / "variables" / "variables").string();
}

const Checkpoint& ModelFile::checkpoint() const {
  const std::scoped_lock lock(mutex_);
  if (!checkpoint_) {
    require_folder(file_, "a checkpoint");
    const auto open = [&](const std::string& ending) {
      return map_file(checkpoint_prefix() + ending);
    };
    checkpoint_.emplace(open(".index"), open);
  }
  return *checkpoint_;
}

MappedFile ModelFile::asset(std::string_view path) const {
  require_folder(file_, cat("the file ", quote(path)));
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(file_.path).parent_path(), error);
  const fs::path name = fs::path(path).filename();
  for (const fs::path& candidate : {folder / "assets" / name, folder / name}) {
    if (!fs::is_regular_file(candidate, error)) continue;
    const fs::path inside = fs::canonical(candidate, error).lexically_relative(folder);
    if (inside.empty() || *inside.begin() == "..") {
      throw UserError(
          cat("the asset ", quote(candidate.string()), " links out of the model's folder"),
          "replace the link by a copy of the file");
    }
    return map_file(candidate.string());
  }
  throw UserError(cat("the model needs the file ", quote(name.string()), ", which is not in ",
                      quote((folder / "assets").string())),
                  "put it there, or beside the model file");
}

}  // namespace tw::tf
