#include "saved/twm_file.h"

#include <fcntl.h>

#include "base/error.h"
#include "graph/text_form.h"
#include "io/shared_copy.h"
#include "saved/cache_folder.h"
#include "saved/program_bytes.h"
#include "saved/release_name.h"

namespace tw {
namespace {

/// The first blobs of a file. Tensors follow.
enum TwmPart : uint8_t {
  kGraphPart,
  kVariablesPart,
  kFixedInputsPart,
  kTargetPart,
  kReleasePart,
  kOptionsPart,
  kProgramPart,
  kTwmParts
};

Graph graph_of_tensors(const std::vector<NamedTensor>& tensors) {
  Graph graph;
  for (const auto& [name, tensor] : tensors) graph.add_output(name, graph.add_constant(tensor, {}));
  return graph;
}

std::vector<NamedTensor> tensors_of_graph(const Graph& graph) {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, value] : graph.outputs()) {
    const auto* constant = graph.producer(value).as<Constant>();
    if (constant == nullptr) throw UserError(cat(quote(name), " is not a constant"), "");
    tensors.push_back({name, constant->tensor});
  }
  return tensors;
}

PortableModel read_portable_model(const Blobs& blobs) {
  const auto graph_in = [&](TwmPart part) {
    return parse_graph(blobs.bytes(part), std::bind_front(&Blobs::tensor, &blobs));
  };
  PortableModel model{graph_in(kGraphPart), tensors_of_graph(graph_in(kVariablesPart)),
                      tensors_of_graph(graph_in(kFixedInputsPart))};
  if (model.variables.size() > std::min(model.graph.inputs().size(), model.graph.outputs().size()))
    throw UserError("it has more variables than its graph", "");
  return model;
}

}  // namespace

std::string encode_graph(const Graph& graph, Blobs& blobs) {
  return print_graph(graph, {.store = [&](const Tensor& tensor) { return blobs.add(tensor); }});
}

std::vector<Blob> twm_parts(const PortableModel& model, const Program* program,
                            const std::string& options) {
  Blobs blobs;
  blobs.list.resize(kTwmParts);
  const auto put = [&](TwmPart part, std::string bytes) {
    blobs.list[part] = blob_of(std::move(bytes));
  };
  put(kGraphPart, encode_graph(model.graph, blobs));
  put(kVariablesPart, encode_graph(graph_of_tensors(model.variables), blobs));
  put(kFixedInputsPart, encode_graph(graph_of_tensors(model.fixed_inputs), blobs));
  // The reader has limits on nesting, and a file that breaks them is better found now.
  static_cast<void>(read_portable_model(blobs));
  if (program != nullptr) {
    put(kTargetPart, program->plan_options.target.name);
    put(kReleasePart, release_name());
    put(kOptionsPart, options);
    put(kProgramPart, encode_program(*program, blobs));
  }
  return std::move(blobs.list);
}

std::vector<Blob> read_twm_parts(const std::string& path, bool no_cache) {
  if (const std::optional<MappedFile> file = share_file_in_place(path))
    return read_blob_file(*file);
  const std::optional<CacheFolder> cache = no_cache ? std::nullopt : CacheFolder::open();
  if (!cache) return read_blob_file(share_file(path));

  const auto identity = [&] {
    return identity_of_file(
        Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)).get());
  };
  const std::string key = identity();
  if (std::vector<Blob> kept = cache->read(key); !kept.empty()) return kept;
  const MappedFile file = share_file(path);
  std::vector<Blob> parts = read_blob_file(file);
  // A copy must not crowd out all the programs.
  if (std::ssize(file.bytes) <= cache->limit_bytes() / 2 && identity() == key) {
    cache->write(key, parts);
    if (std::vector<Blob> kept = cache->read(key); !kept.empty()) return kept;
  }
  return parts;
}

TwmFile::TwmFile(const std::string& path, std::vector<Blob> parts) {
  blobs_.list = std::move(parts);
  try {
    static_cast<void>(blobs_.bytes(kTwmParts - 1));
    model_ = read_portable_model(blobs_);
  } catch (const UserError& error) {
    throw UserError(cat("cannot understand ", quote(path), ": ", error.cause()),
                    "use the release that wrote it or a later one, or compile the model again");
  }
}

std::string TwmFile::target() const { return std::string(blobs_.bytes(kTargetPart)); }
std::string TwmFile::release() const { return std::string(blobs_.bytes(kReleasePart)); }
std::string TwmFile::options() const { return std::string(blobs_.bytes(kOptionsPart)); }

Program TwmFile::program(int threads) const {
  TW_ASSERT(release() == release_name());
  return decode_program(blobs_.bytes(kProgramPart), blobs_, threads);
}

}  // namespace tw
