#include "backends/gpu/drivers/cublas_lt.h"

#include <mutex>
#include <optional>

#include "backends/gpu/drivers/cublas_lt_api.h"
#include "backends/gpu/drivers/shared_library.h"
#include "base/process.h"

#define TW_CALL(api, function, ...) expect_success((api).function(__VA_ARGS__), #function)

namespace tw::cublas {
namespace {

constexpr const char* kVariable = "TILEWRIGHT_CUBLASLT_LIBRARY";

void expect_success(int status, const char* call) {
  if (status == 0) return;
  throw UserError(cat("cublasLt", call, " failed with status ", status),
                  cat("set ", kVariable, "=off to do without cuBLASLt"));
}

struct Api {
  explicit Api(const SharedLibrary& library) {
#define TW_BIND(function, ...) library.bind(function, "cublasLt" #function);
    TW_CUBLAS_LT_FUNCTIONS(TW_BIND)
#undef TW_BIND
    library.bind(GetVersion, "cublasLtGetVersion");
  }

#define TW_DECLARE(function, ...) int (*function)(__VA_ARGS__) = nullptr;
  TW_CUBLAS_LT_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
  size_t (*GetVersion)() = nullptr;
};

using Descriptor = std::unique_ptr<void, int (*)(void*)>;

int compute_type(const GemmShape& shape) {
  if (shape.factors != DType::F32) return kComputeF32;
  // Only the pedantic type promises plain float32 arithmetic.
  if (shape.precision == ProductPrecision::F32) return kComputePedantic;
  // For bf16, tf32 rounds less than it may.
  return shape.precision == ProductPrecision::F16 ? kComputeF16 : kComputeTf32;
}

/// The library is column-major, where the same bytes are the transposes. So it is asked for
/// `C' = B' * A'`, and its first operand is our B.
class Gemm final : public PreparedGemm {
 public:
  Gemm(const Api& api, void* handle, const GemmShape& shape)
      : api_(api),
        handle_(handle),
        has_bias_(shape.has_bias),
        operation_(operation_for(shape)),
        a_(matrix(shape.factors, shape.m, shape.k, shape.a_is_transposed)),
        b_(matrix(shape.factors, shape.k, shape.n, shape.b_is_transposed)),
        c_(matrix(DType::F32, shape.m, shape.n, false)) {}

  /// Returns whether there is one. Requires the device's context to be current.
  bool find_algorithm() {
    constexpr uint64_t kMostWorkspaceBytes = 32 << 20;  // A guess.
    void* made = nullptr;
    TW_CALL(api_, MatmulPreferenceCreate, &made);
    const Descriptor preference(made, api_.MatmulPreferenceDestroy);
    const auto prefer = [&](int attribute, auto value) {
      TW_CALL(api_, MatmulPreferenceSetAttribute, made, attribute, &value, sizeof value);
    };
    prefer(kMostWorkspace, kMostWorkspaceBytes);
    prefer(kReductions, uint32_t{kReduceInWorkspace});
    for (const int alignment : {kAlignmentA, kAlignmentB, kAlignmentC, kAlignmentD})
      prefer(alignment, uint32_t{16});
    int found = 0;
    const int status = api_.MatmulAlgoGetHeuristic(handle_, operation_.get(), b_.get(), a_.get(),
                                                   c_.get(), c_.get(), made, 1, &best_, &found);
    return status == 0 && found > 0 && best_.status == 0;
  }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return static_cast<int64_t>(best_.workspace_bytes);
  }

  void launch(DeviceQueue& queue, const GemmAddresses& at) override {
    const auto pointer = [](uint64_t address) { return reinterpret_cast<void*>(address); };
    if (has_bias_) set(operation_, kBiasPointer, pointer(at.bias));
    const float one = 1;
    const float zero = 0;
    queue.call_library([&](void* stream) {
      TW_CALL(api_, Matmul, handle_, operation_.get(), &one, pointer(at.b), b_.get(), pointer(at.a),
              a_.get(), &zero, pointer(at.c), c_.get(), pointer(at.c), c_.get(), &best_.algorithm,
              pointer(at.workspace), best_.workspace_bytes, stream);
    });
  }

 private:
  template <typename Value>
  void set(const Descriptor& operation, int attribute, Value value) const {
    TW_CALL(api_, MatmulDescSetAttribute, operation.get(), attribute, &value, sizeof value);
  }

  [[nodiscard]] Descriptor operation_for(const GemmShape& shape) const {
    void* made = nullptr;
    TW_CALL(api_, MatmulDescCreate, &made, compute_type(shape), kFloat32);
    Descriptor operation(made, api_.MatmulDescDestroy);
    if (shape.b_is_transposed) set(operation, kFirstOperation, kTransposed);
    if (shape.a_is_transposed) set(operation, kSecondOperation, kTransposed);
    if (shape.has_bias) set(operation, kEpilogue, kAddBias);
    return operation;
  }

  [[nodiscard]] Descriptor matrix(DType dtype, int64_t rows, int64_t columns,
                                  bool is_transposed) const {
    const int type = dtype == DType::F32 ? kFloat32 : dtype == DType::F16 ? kFloat16 : kBfloat16;
    const int64_t line = is_transposed ? rows : columns;
    void* made = nullptr;
    TW_CALL(api_, MatrixLayoutCreate, &made, type, line, is_transposed ? columns : rows, line);
    return {made, api_.MatrixLayoutDestroy};
  }

  const Api& api_;
  void* handle_;
  bool has_bias_;
  Descriptor operation_;
  Descriptor a_;
  Descriptor b_;
  Descriptor c_;
  Heuristic best_;
};

class Library final : public GemmLibrary {
 public:
  Library(const SharedLibrary& library, Device& device)
      : api_(library), queue_(device.make_queue()) {
    queue_->call_library([&](void* /*stream*/) { TW_CALL(api_, Create, &handle_); });
  }
  ~Library() override {
    try {
      queue_->call_library([&](void* /*stream*/) { api_.Destroy(handle_); });
    } catch (const UserError&) {
      return;  // The device is lost, or this is a forked child.
    }
  }

  [[nodiscard]] std::string name() const override { return cat("cuBLASLt ", api_.GetVersion()); }

  std::unique_ptr<PreparedGemm> prepare(const GemmShape& shape) override {
    auto gemm = std::make_unique<Gemm>(api_, handle_, shape);
    bool found = false;
    const std::scoped_lock lock(mutex_);
    queue_->call_library([&](void* /*stream*/) { found = gemm->find_algorithm(); });
    return found ? std::move(gemm) : nullptr;
  }

 private:
  Api api_;
  std::mutex mutex_;
  std::unique_ptr<DeviceQueue> queue_;  ///< Only for the context that it makes current.
  void* handle_ = nullptr;
};

}  // namespace
}  // namespace tw::cublas

#undef TW_CALL

namespace tw {

std::unique_ptr<GemmLibrary> open_cublas_lt(Device& device) {
  const std::string named = environment_or(cublas::kVariable, "");
  if (named == "off") return nullptr;
  std::optional<SharedLibrary> library;
  try {
    library.emplace("cuBLASLt", cublas::kVariable,
                    std::vector<std::string>{"libcublasLt.so.13", "libcublasLt.so.12",
                                             "/usr/local/cuda/lib64/libcublasLt.so"},
                    "install the CUDA toolkit");
  } catch (const UserError&) {
    if (!named.empty()) throw;
    return nullptr;
  }
  return std::make_unique<cublas::Library>(*library, device);
}

}  // namespace tw
