#include "backends/gpu/kernel_store.h"

#include "saved/cache_folder.h"

namespace tw {
namespace {

/// In a cache key, it takes the compiler's place for the entry that names the latest compiler.
constexpr const char* kLatestCompiler = "latest";

}  // namespace

void KernelStore::add_saved(std::vector<KernelBinary> binaries) {
  for (KernelBinary& binary : binaries) {
    const std::string digest = binary.source_digest;
    binaries_[digest] = std::move(binary);
  }
}

const std::string& KernelStore::compiler(Device* device) {
  if (!compiler_) compiler_ = driver_compiles() ? device->own_compiler() : gpu_compiler(target_);
  return *compiler_;
}

std::string KernelStore::cache_key(const std::string& digest, const std::string& compiler) const {
  return digest_of(
      cat("GPU kernels\n", target_, '\n', gpu_compiler_options(target_), '\n', digest, compiler));
}

std::optional<KernelBinary> KernelStore::read_cache(Device* device, const std::string& digest) {
  const std::optional<CacheFolder> cache = uses_cache_ ? CacheFolder::open() : std::nullopt;
  if (!cache) return std::nullopt;
  std::string made_by;
  try {
    made_by = compiler(device);
  } catch (const UserError&) {
    // With no compiler here, the work of the latest one will do.
    const std::vector<Blob> latest = cache->read(cache_key(digest, kLatestCompiler));
    if (latest.size() != 1) return std::nullopt;
    made_by = latest[0].bytes;
  }
  const std::vector<Blob> stored = cache->read(cache_key(digest, made_by));
  if (stored.size() != 2) return std::nullopt;
  return KernelBinary{digest, made_by, std::string(stored[0].bytes), std::string(stored[1].bytes)};
}

/// Puts what has just been compiled in this store, and in the cache.
const KernelBinary& KernelStore::keep(KernelBinary binary) {
  const std::string digest = binary.source_digest;
  const std::optional<CacheFolder> cache = uses_cache_ ? CacheFolder::open() : std::nullopt;
  if (cache && !binary.code.empty()) {
    cache->write(cache_key(digest, binary.compiler), {{binary.code}, {binary.log}});
    if (!driver_compiles()) cache->write(cache_key(digest, kLatestCompiler), {{binary.compiler}});
  }
  return binaries_[digest] = std::move(binary);
}

const KernelBinary& KernelStore::compile(const GpuEntry& entry, const std::string& digest) {
  auto [code, log] = compile_for_gpu(target_, entry.source);
  return keep({digest, compiler(nullptr), std::move(code), std::move(log)});
}

std::unique_ptr<DeviceKernel> KernelStore::make_kernel(Device& device, const GpuEntry& entry,
                                                       const std::string& digest) {
  const auto load_binary = [&](const KernelBinary& binary) {
    return device.load_binary(binary.code, entry.name.c_str(), entry.dynamic_shared_bytes);
  };
  std::string rejection;
  const auto attempt = [&](const KernelBinary& binary) -> std::unique_ptr<DeviceKernel> {
    if (binary.code.empty() || (driver_compiles() && binary.compiler != compiler(&device)))
      return nullptr;
    try {
      return load_binary(binary);
    } catch (const RejectedKernels& error) {
      rejection = error.cause();
      return nullptr;
    }
  };
  if (const auto known = binaries_.find(digest); known != binaries_.end()) {
    if (auto kernel = attempt(known->second)) return kernel;
    binaries_.erase(known);
  }
  if (std::optional<KernelBinary> cached = read_cache(&device, digest)) {
    if (auto kernel = attempt(*cached)) {
      binaries_[digest] = std::move(*cached);
      return kernel;
    }
  }
  if (driver_compiles()) {
    auto kernel = device.load(entry.source, entry.name.c_str(), entry.dynamic_shared_bytes);
    // A driver may compile more in order to give a binary, so it is not asked in vain.
    if (uses_cache_ && CacheFolder::open()) keep({digest, compiler(&device), kernel->binary(), ""});
    return kernel;
  }
  const KernelBinary* compiled = nullptr;
  try {
    compiled = &compile(entry, digest);
  } catch (const UserError& error) {
    if (rejection.empty()) throw;
    throw UserError(cat(rejection, "; ", error.cause()), error.fix());
  }
  return load_binary(*compiled);
}

const KernelStore::Loaded& KernelStore::load(Device& device, const GpuEntry& entry) {
  const std::scoped_lock lock(mutex_);
  const Loaded*& known = by_entry_[&entry];
  if (known != nullptr) return *known;
  const std::string digest = digest_of(entry.source);
  Loaded& loaded = loaded_[digest];
  if (loaded.kernel == nullptr) {
    std::unique_ptr<DeviceKernel> kernel = make_kernel(device, entry, digest);
    loaded.resident_blocks = kernel->resident_blocks(entry.threads);
    loaded.kernel = std::move(kernel);
  }
  return *(known = &loaded);
}

std::optional<KernelBinary> KernelStore::binary(Device* device, const GpuEntry& entry) {
  const std::scoped_lock lock(mutex_);
  const std::string digest = digest_of(entry.source);
  const DeviceKernel* const built =
      driver_compiles() && device != nullptr ? load(*device, entry).kernel.get() : nullptr;
  if (const auto known = binaries_.find(digest); known != binaries_.end()) return known->second;
  if (built != nullptr) return keep({digest, compiler(device), built->binary(), ""});
  if (driver_compiles()) return std::nullopt;
  if (std::optional<KernelBinary> cached = read_cache(nullptr, digest))
    return binaries_[digest] = std::move(*cached);
  return compile(entry, digest);
}

}  // namespace tw
