#include "backends/gpu/gemm_chooser.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/gpu/gpu_runtime.h"
#include "saved/cache_folder.h"

namespace tw {

/// One use of a plain GEMM, at the sizes of a request.
struct GemmChooser::Candidate {
  const PlainGemm& plain;
  const Segment& segment;
  int use;
  const Sizes& sizes;
  const GpuEntry& ours;
  GemmShape shape;

  [[nodiscard]] const Tensor& weights() const {
    return segment.tensors[segment.uses[use].operands[plain.b.parameter].tensor].constant;
  }
  [[nodiscard]] auto unpacked_key() const { return std::tuple(weights().data(), shape.n, shape.k); }
};

GemmLibrary* GemmChooser::library() {
  if (library_) return library_->get();
  library_.emplace();
  try {
    library_ = open_cublas_lt(runtime_.device());
  } catch (const UserError& error) {
    runtime_.settings().notice(cat(error.cause(), "; doing without cuBLASLt"));
  }
  return library_->get();
}

std::unique_ptr<DeviceBuffer> GemmChooser::unpack(const Tensor& packed, const GemmShape& shape,
                                                  int64_t width) {
  const int64_t size = byte_size(shape.factors);
  Tensor rows(shape.factors, {shape.n, shape.k});
  for (int64_t n = 0; n < shape.n; ++n) {
    const std::byte* const column =
        packed.data() + (n / width * shape.k * width + n % width) * size;
    for (int64_t k = 0; k < shape.k; ++k)
      std::memcpy(rows.data() + (n * shape.k + k) * size, column + k * width * size, size);
  }
  std::unique_ptr<DeviceBuffer> buffer = runtime_.memory().allocate_buffer(rows.bytes());
  const std::unique_ptr<DeviceQueue> queue = runtime_.device().make_queue();
  queue->upload(*buffer, 0, rows.as<std::byte>());
  queue->finish();
  return buffer;
}

/// Nothing if the library has no algorithm for these sizes.
std::optional<VendorGemm::Parts> GemmChooser::parts_of(const Candidate& candidate) {
  VendorGemm::Parts parts{candidate.plain, library()->prepare(candidate.shape)};
  if (parts.prepared == nullptr) return std::nullopt;
  if (const int64_t width = candidate.plain.panel_width; width > 0) {
    std::unique_ptr<DeviceBuffer>& unpacked = unpacked_[candidate.unpacked_key()];
    if (unpacked == nullptr) unpacked = unpack(candidate.weights(), candidate.shape, width);
    parts.unpacked_b = unpacked.get();
  }
  return parts;
}

std::string GemmChooser::cache_key(const Candidate& candidate, const Dims& size_class) const {
  const DeviceInfo& device = runtime_.device().info();
  const auto precision = static_cast<size_t>(candidate.shape.precision);
  return digest_of(cat("GEMM verdict\n", device.name, '\n', device.compute_units, '\n',
                       library_.value()->name(), '\n', kProductPrecisionNames[precision],
                       size_class, candidate.ours.source));
}

std::optional<GemmVerdict> GemmChooser::read_or_try(const Candidate& candidate,
                                                    const Dims& size_class) {
  const std::optional<CacheFolder> cache =
      runtime_.settings().uses_cache ? CacheFolder::open() : std::nullopt;
  const std::string key = cache_key(candidate, size_class);
  const std::vector<Blob> stored = cache ? cache->read(key) : std::vector<Blob>();
  if (stored.size() == 1 && stored[0].bytes.size() == 1)
    return static_cast<GemmVerdict>(stored[0].bytes[0]);

  std::optional<VendorGemm::Parts> parts = parts_of(candidate);
  if (!parts) return std::nullopt;
  const GemmVerdict verdict = try_vendor_gemm(runtime_, std::move(*parts), candidate.segment,
                                              candidate.use, candidate.sizes);
  if (cache) cache->write(key, {blob_of(std::string(1, static_cast<char>(verdict)))});
  return verdict;
}

bool GemmChooser::prefers_vendor(const Candidate& candidate) {
  Dims size_class = {candidate.plain.kernel};
  for (const int64_t size : {candidate.shape.m, candidate.shape.n, candidate.shape.k})
    size_class.push_back(static_cast<int64_t>(std::bit_ceil<uint64_t>(size)));
  if (const auto known = choices_.find(size_class); known != choices_.end()) return known->second;

  const std::string& node = candidate.segment.uses[candidate.use].name;
  const bool unpacks =
      candidate.plain.panel_width > 0 && !unpacked_.contains(candidate.unpacked_key());
  std::optional<GemmVerdict> verdict;
  try {
    verdict = read_or_try(candidate, size_class);
  } catch (const UserError& error) {
    runtime_.settings().notice(cat(node, ": cannot try cuBLASLt: ", error.cause()));
  }
  if (verdict == GemmVerdict::VendorIsWrong) {
    runtime_.settings().notice(
        cat(node, ": cuBLASLt's results differ from Tilewright's, so it is not used"));
  }
  const bool prefers = verdict == GemmVerdict::VendorIsFaster;
  if (unpacks && !prefers) unpacked_.erase(candidate.unpacked_key());
  return choices_[size_class] = prefers;
}

std::map<int, VendorGemm> GemmChooser::replace_launches(const Segment& segment, const Sizes& sizes,
                                                        GpuPlan& plan) {
  // A guess. A shallower GEMM takes as long as its stores do, whoever computes it.
  constexpr int64_t kFewestTerms = 32;
  const std::vector<PlainGemm>& plain_gemms = runtime_.plain_gemms();
  std::map<int, VendorGemm> replaced;
  if (plain_gemms.empty() || !runtime_.settings().uses_vendor_gemms) return replaced;
  const std::vector<GpuCall> calls = plan.calls;
  const int64_t scratch = plan.memory_bytes;
  for (const GpuCall& call : calls) {
    const int entry = plan.launches[call.launch].entry;
    if (entry == 0) continue;
    const auto plain =
        std::ranges::find(plain_gemms, segment.uses[call.use].kernel, &PlainGemm::kernel);
    if (plain == plain_gemms.end() || sizes(plain->k) < kFewestTerms ||
        std::ranges::count(calls, call.launch, &GpuCall::launch) > 1 ||
        std::ranges::count(calls, call.use, &GpuCall::use) > 1)
      continue;
    const GemmShape shape{sizes(plain->m),        sizes(plain->n),
                          sizes(plain->k),        plain->a.is_transposed,
                          plain->b.is_transposed, plain->bias.parameter >= 0,
                          plain->factors,         runtime_.code().target.precision};
    const Candidate candidate{*plain, segment, call.use, sizes, runtime_.code().entries[entry],
                              shape};
    const std::scoped_lock lock(mutex_);
    if (library() == nullptr) break;
    if (!prefers_vendor(candidate)) continue;
    try {
      if (std::optional<VendorGemm::Parts> parts = parts_of(candidate))
        replaced.try_emplace(call.launch, runtime_, std::move(*parts), segment, call, sizes, plan,
                             scratch);
    } catch (const OutOfDeviceMemory&) {
      continue;  // Our own kernel needs no second copy of the weights.
    }
  }
  return replaced;
}

}  // namespace tw
