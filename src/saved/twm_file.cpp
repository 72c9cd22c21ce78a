#include "saved/twm_file.h"

#include <fcntl.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "graph/text_form.h"
#include "io/shared_copy.h"
#include "runtime/program_code.h"
#include "saved/cache_folder.h"
#include "saved/encoder.h"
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

/// Stands between the graphs of a file. No graph has such a line, since its strings are escaped.
constexpr std::string_view kNextGraph = "\notherwise\n";

std::vector<std::string_view> split_graphs(std::string_view text) {
  std::vector<std::string_view> texts;
  for (size_t end = 0; (end = text.find(kNextGraph)) != std::string_view::npos;) {
    texts.push_back(text.substr(0, end));
    text.remove_prefix(end + kNextGraph.size());
  }
  texts.push_back(text);
  return texts;
}

Graph graph_in(std::string_view text, const Blobs& blobs) {
  return parse_graph(text, std::bind_front(&Blobs::tensor, &blobs));
}

[[noreturn]] void refuse_file(const std::string& path, const UserError& error) {
  throw UserError(cat("cannot understand ", quote(path), ": ", error.cause()),
                  "use the release that wrote it or a later one, or compile the model again");
}

PortableModel read_portable_model(std::string_view graph, const Blobs& blobs) {
  PortableModel model{graph_in(graph, blobs),
                      tensors_of_graph(graph_in(blobs.bytes(kVariablesPart), blobs)),
                      tensors_of_graph(graph_in(blobs.bytes(kFixedInputsPart), blobs))};
  if (model.variables.size() > std::min(model.graph.inputs().size(), model.graph.outputs().size()))
    throw UserError("it has more variables than its graph", "");
  return model;
}

}  // namespace

std::string code_options(CompileOptions options) {
  options.threads = 0;  // Plans are bound to workers at run time.
  options.target.clear();
  options.keeps_graph = false;
  Blobs parts;
  Encoder encode(parts);
  encode(options);
  parts.list.push_back(blob_of(std::move(encode.bytes)));
  return parts.digest();
}

std::string twm_options(CompileOptions options) {
  options.tuned.clear();
  return code_options(std::move(options));
}

std::string encode_graph(const Graph& graph, Blobs& blobs) {
  return print_graph(graph, {.store = [&](const Tensor& tensor) { return blobs.add(tensor); }});
}

std::vector<Blob> twm_parts(std::span<const SavedGraph> graphs,
                            const std::vector<NamedTensor>& variables,
                            const std::vector<NamedTensor>& fixed_inputs,
                            const std::string& options) {
  Blobs blobs;
  blobs.list.resize(kTwmParts);
  const auto put = [&](TwmPart part, std::string bytes) {
    blobs.list[part] = blob_of(std::move(bytes));
  };
  put(kVariablesPart, encode_graph(graph_of_tensors(variables), blobs));
  put(kFixedInputsPart, encode_graph(graph_of_tensors(fixed_inputs), blobs));
  std::string texts;
  std::string programs;
  for (const auto& [graph, program] : graphs) {
    if (graph != nullptr) {
      const std::string text = encode_graph(*graph, blobs);
      // The reader has limits on nesting, and a file that breaks them is better found now.
      static_cast<void>(read_portable_model(text, blobs));
      texts += cat(texts.empty() ? "" : kNextGraph, text);
    }
    if (program == nullptr) continue;
    SavedCode code = program->code->encode(*program, blobs);
    put(kTargetPart, std::move(code.target));
    programs += cat(blobs.list.size(), '\n');
    blobs.list.push_back(blob_of(std::move(code.bytes)));
  }
  put(kGraphPart, std::move(texts));
  if (!programs.empty()) {
    put(kReleasePart, release_name());
    put(kOptionsPart, options);
    put(kProgramPart, std::move(programs));
  }
  return std::move(blobs.list);
}

std::vector<Blob> read_twm_parts(const std::string& path, bool no_cache) {
  if (const std::optional<MappedFile> file = share_file_in_place(path))
    return read_blob_file(*file);
  const auto opened = [&] {
    return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  };
  const std::optional<CacheFolder> cache =
      no_cache || is_in_memory(opened().get()) ? std::nullopt : CacheFolder::open_for_copies();
  if (!cache) return read_blob_file(share_file(path));

  const std::string key = identity_of_file(opened().get());
  if (std::vector<Blob> kept = cache->read(key); !kept.empty()) return kept;
  const MappedFile file = share_file(path);
  std::vector<Blob> parts = read_blob_file(file);
  // A copy must not crowd out all the programs.
  if (std::ssize(file.bytes) <= cache->limit_bytes() / 2 &&
      identity_of_file(opened().get()) == key) {
    cache->write(key, parts);
    if (std::vector<Blob> kept = cache->read(key); !kept.empty()) return kept;
  }
  return parts;
}

TwmFile::TwmFile(const std::string& path, std::vector<Blob> parts) : path_(path) {
  blobs_.list = std::move(parts);
  try {
    static_cast<void>(blobs_.bytes(kTwmParts - 1));
    graph_texts_ = split_graphs(blobs_.bytes(kGraphPart));
    model_ = read_portable_model(graph_texts_[0], blobs_);
  } catch (const UserError& error) {
    refuse_file(path, error);
  }
}

Graph TwmFile::graph(int number) const {
  if (number == 0) return model_.graph;
  try {
    Graph graph = graph_in(graph_texts_.at(number), blobs_);
    if (graph.inputs().size() != model_.graph.inputs().size() ||
        !std::ranges::equal(graph.outputs(), model_.graph.outputs(), {}, &Output::name,
                            &Output::name))
      throw UserError("its graphs differ in their inputs or outputs", "");
    return graph;
  } catch (const UserError& error) {
    refuse_file(path_, error);
  }
}

std::string TwmFile::target() const { return std::string(blobs_.bytes(kTargetPart)); }
std::string TwmFile::release() const { return std::string(blobs_.bytes(kReleasePart)); }
std::string TwmFile::options() const { return std::string(blobs_.bytes(kOptionsPart)); }

int TwmFile::program_count() const {
  return static_cast<int>(std::ranges::count(blobs_.bytes(kProgramPart), '\n'));
}

std::string_view TwmFile::code(int number) const {
  TW_ASSERT(release() == release_name());
  std::istringstream parts{std::string(blobs_.bytes(kProgramPart))};
  int64_t part = -1;
  for (int skipped = 0; skipped <= number; ++skipped) parts >> part;
  return blobs_.bytes(parts ? part : -1);
}

}  // namespace tw
