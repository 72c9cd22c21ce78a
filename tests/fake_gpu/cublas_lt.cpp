// cuBLASLt on the fake GPU, after NVIDIA's header: column-major matrices, a bias for each row, and
// factors that are cut to tf32 wherever the compute type allows it. FAKE_GPU_BLAS says how it does:
//
//     fast    (default) it wins every race          slow    it loses every race
//     wrong   one element of each result is off     rounds  it cuts factors whatever it is told
//     none    it has no algorithm

#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "backends/gpu/drivers/cublas_lt_api.h"
#include "driver.h"

namespace fake_gpu::cublas {
namespace {

using namespace tw::cublas;

constexpr int kNotInitialized = 1;
constexpr int kInvalid = 7;
constexpr int kNotSupported = 15;
constexpr int kIllegalAddress = 700;
constexpr size_t kWorkspaceBytes = 4096;

bool behaves(const char* how) { return setting("FAKE_GPU_BLAS", "fast") == how; }

/// An operation or a preference.
struct Attributes {
  int compute = 0;
  std::map<int, uint64_t> values;

  [[nodiscard]] uint64_t get(int attribute, uint64_t otherwise = 0) const {
    return values.contains(attribute) ? values.at(attribute) : otherwise;
  }
};

struct Layout {
  int type = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t lead = 0;

  [[nodiscard]] size_t bytes() const {
    return ((columns - 1) * lead + rows) * (type == kFloat32 ? 4 : 2);
  }

  [[nodiscard]] float at(const void* data, uint64_t row, uint64_t column) const {
    const uint64_t position = row + column * lead;
    if (type == kFloat32) return static_cast<const float*>(data)[position];
    if (type == kFloat16) return static_cast<float>(static_cast<const _Float16*>(data)[position]);
    return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[position]} << 16);
  }
};

/// An operand, as `lines` runs of all the terms.
std::vector<float> terms_of(const Layout& layout, const void* data, bool terms_are_rows,
                            bool cuts) {
  const uint64_t lines = terms_are_rows ? layout.columns : layout.rows;
  const uint64_t depth = terms_are_rows ? layout.rows : layout.columns;
  std::vector<float> terms;
  for (uint64_t line = 0; line < lines; ++line) {
    for (uint64_t k = 0; k < depth; ++k) {
      const float value = terms_are_rows ? layout.at(data, k, line) : layout.at(data, line, k);
      terms.push_back(cuts ? std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU)
                           : value);
    }
  }
  return terms;
}

template <typename T>
int make(void** place, T value) {
  *place = new T(std::move(value));
  return 0;
}

template <typename T>
int destroy(void* object) {
  delete static_cast<T*>(object);
  return 0;
}

int set_attribute(void* object, int attribute, const void* value, size_t bytes, size_t wanted) {
  if (bytes != wanted) return kInvalid;
  std::memcpy(&static_cast<Attributes*>(object)->values[attribute], value, bytes);
  return 0;
}

int Create(void** handle) { return has_context() ? make(handle, 0) : kNotInitialized; }
int Destroy(void* handle) { return destroy<int>(handle); }
int MatmulDescCreate(void** operation, int compute, int scale) {
  return scale == kFloat32 ? make(operation, Attributes{compute}) : kInvalid;
}
int MatmulDescDestroy(void* operation) { return destroy<Attributes>(operation); }
int MatmulDescSetAttribute(void* operation, int attribute, const void* value, size_t bytes) {
  return set_attribute(operation, attribute, value, bytes, attribute == kBiasPointer ? 8 : 4);
}
int MatrixLayoutCreate(void** layout, int type, uint64_t rows, uint64_t columns, int64_t lead) {
  if (lead < static_cast<int64_t>(rows)) return kInvalid;
  return make(layout, Layout{type, rows, columns, static_cast<uint64_t>(lead)});
}
int MatrixLayoutDestroy(void* layout) { return destroy<Layout>(layout); }
int MatmulPreferenceCreate(void** preference) { return make(preference, Attributes()); }
int MatmulPreferenceDestroy(void* preference) { return destroy<Attributes>(preference); }
int MatmulPreferenceSetAttribute(void* preference, int attribute, const void* value, size_t bytes) {
  return set_attribute(preference, attribute, value, bytes, attribute == kMostWorkspace ? 8 : 4);
}

/// The algorithm is the alignment that it needs.
int MatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void* preference, int,
                           Heuristic* results, int* count) {
  if (!has_context()) return kNotInitialized;
  const auto& wishes = *static_cast<Attributes*>(preference);
  if (behaves("none") || wishes.get(kMostWorkspace) < kWorkspaceBytes) return kNotSupported;
  results[0] = {{wishes.get(kAlignmentA, 256)}, kWorkspaceBytes};
  *count = 1;
  return 0;
}

int Matmul(void*, void* described, const void* alpha, const void* a, void* a_layout, const void* b,
           void* b_layout, const void* beta, const void*, void*, void* d, void* d_layout,
           const void* algorithm, void* workspace, size_t workspace_bytes, void* stream) {
  if (!has_context()) return kNotInitialized;
  const Attributes operation = *static_cast<Attributes*>(described);
  const Layout left = *static_cast<Layout*>(a_layout);
  const Layout right = *static_cast<Layout*>(b_layout);
  const Layout result = *static_cast<Layout*>(d_layout);
  const bool turns_left = operation.get(kFirstOperation) == kTransposed;
  const bool turns_right = operation.get(kSecondOperation) == kTransposed;
  const uint64_t depth = turns_left ? left.rows : left.columns;
  const bool has_bias = operation.get(kEpilogue) == kAddBias;
  const auto* const bias = reinterpret_cast<const float*>(operation.get(kBiasPointer));
  const auto is_aligned = [&](const void* address, uint64_t bytes) {
    return reinterpret_cast<uintptr_t>(address) % bytes == 0;
  };
  const uint64_t alignment = *static_cast<const uint64_t*>(algorithm);
  if ((turns_left ? left.columns : left.rows) != result.rows ||
      (turns_right ? right.rows : right.columns) != result.columns ||
      (turns_right ? right.columns : right.rows) != depth || result.type != kFloat32 ||
      *static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0 ||
      !is_aligned(a, alignment) || !is_aligned(b, alignment) || !is_aligned(d, alignment) ||
      !is_aligned(workspace, 256) || workspace_bytes < kWorkspaceBytes)
    return kInvalid;
  enqueue_on(stream, [=] {
    if (!is_allocated(a, left.bytes()) || !is_allocated(b, right.bytes()) ||
        !is_allocated(d, result.bytes()) || !is_allocated(workspace, kWorkspaceBytes) ||
        (has_bias && !is_allocated(bias, result.rows * sizeof *bias)))
      return kIllegalAddress;
    note("matmul " + std::to_string(operation.compute) + (has_bias ? " bias" : ""));
    move_clock(behaves("slow") ? 1 : -1);
    std::memset(workspace, 0xfd, kWorkspaceBytes);
    const bool cuts =
        operation.compute == kComputeF16 || operation.compute == kComputeTf32 || behaves("rounds");
    const std::vector<float> rows = terms_of(left, a, turns_left, cuts);
    const std::vector<float> columns = terms_of(right, b, !turns_right, cuts);
    auto* const out = static_cast<float*>(d);
    for (uint64_t column = 0; column < result.columns; ++column) {
      for (uint64_t row = 0; row < result.rows; ++row) {
        float sum = 0;
        for (uint64_t k = depth; k-- > 0;)
          sum += rows[row * depth + k] * columns[column * depth + k];
        out[row + column * result.lead] = has_bias ? sum + bias[row] : sum;
      }
    }
    if (behaves("wrong")) out[result.rows - 1] += 1;
    return 0;
  });
  return 0;
}

template <auto kFunction, const char* kName, typename... Parameters>
int checked(Parameters... arguments) {
  const int status = injected_failure(kName);
  return status != 0 ? status : kFunction(arguments...);
}

}  // namespace

#pragma GCC visibility push(default)

#define FAKE_LT_EXPORT(name, ...)                                                          \
  static constexpr char kNameOf##name[] = "cublasLt" #name;                                \
  extern "C" auto resolveLt##name() { return &checked<name, kNameOf##name, __VA_ARGS__>; } \
  extern "C" [[gnu::ifunc("resolveLt" #name)]] int cublasLt##name(__VA_ARGS__);
TW_CUBLAS_LT_FUNCTIONS(FAKE_LT_EXPORT)

extern "C" size_t cublasLtGetVersion() { return 130000; }

#pragma GCC visibility pop

}  // namespace fake_gpu::cublas
