#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "backends/cpu/run/cpu_code.h"
#include "runtime/compiled_model.h"
#include "saved/cache_folder.h"
#include "saved/cached_models.h"
#include "saved/encoder.h"
#include "saved/release_name.h"
#include "saved/twm_file.h"

namespace tw {
namespace {

/// The cache key of a compile, and the graph's weights. An entry holds only the weights that the
/// compiler made, such as packed ones, and then the program. The others are taken from the graph.
struct Compilation {
  Compilation(const Graph& graph, const CompileOptions& options) {
    const std::string text = encode_graph(graph, weights);
    Blobs hashed = weights;
    Encoder encode(hashed);
    encode(std::string(release_name()), cpu_target(options.target), code_options(options), text);
    for (size_t i = 0; i < weights.list.size(); ++i) {
      // Hashing these again would bring their pages into memory.
      const std::string_view bytes = weights.list[i].bytes;
      const std::shared_ptr<const DigestedFile> file = digested_file_holding(bytes);
      if (!file) continue;
      encode(i, file->digest, bytes.data() - file->content.bytes.data(), bytes.size());
      hashed.list[i] = {};
      if (!file->is_cached) uncached_file = file;
    }
    hashed.list.push_back(blob_of(std::move(encode.bytes)));
    key = hashed.digest();
  }

  Blobs weights;
  std::string key;
  std::shared_ptr<const DigestedFile> uncached_file;
};

}  // namespace

std::unique_ptr<Executable> compile_through_cache(const Graph& graph,
                                                  const CompileOptions& options) {
  const std::optional<CacheFolder> cache = CacheFolder::open();
  // Whoever asks for the compiler's IR wants the compiler to run.
  if (!cache || !options.dump_directory.empty()) return compile_for_cpu(graph, options);

  auto [blobs, key, uncached_file] = Compilation(graph, options);
  if (uncached_file) cache->write(uncached_file->digest, {uncached_file->content});
  if (const std::vector<Blob> stored = cache->read(key); !stored.empty()) {
    blobs.list.insert(blobs.list.end(), stored.begin(), stored.end());
    return load_program(decode_program(stored.back().bytes, blobs, options.threads));
  }
  std::unique_ptr<Executable> executable = compile_for_cpu(graph, options);
  const auto given = std::ssize(blobs.list);
  const Program& program = *executable->program();
  blobs.list.push_back(blob_of(program.code->encode(program, blobs).bytes));
  cache->write(key, {blobs.list.begin() + given, blobs.list.end()});
  return executable;
}

}  // namespace tw
