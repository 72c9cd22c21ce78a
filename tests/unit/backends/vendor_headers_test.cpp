// What the CUDA driver and cuBLASLt declare for themselves is what NVIDIA's headers declare, where
// those are installed.

#if __has_include(<cuda.h>) && __has_include(<cublasLt.h>)
#include <cublasLt.h>
#include <cuda.h>
#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 13000
#include "backends/gpu/drivers/cublas_lt_api.h"
#include "backends/gpu/drivers/cuda_api.h"

namespace tw::test {

#define SAME_AS_NVIDIAS(ours, theirs, value) static_assert((value) == (theirs));
TW_CUDA_CONSTANTS(SAME_AS_NVIDIAS)
TW_CUBLAS_LT_CONSTANTS(SAME_AS_NVIDIAS)

static_assert(sizeof(cu::Copy2D) == sizeof(CUDA_MEMCPY2D));
static_assert(offsetof(cu::Copy2D, from.memory_type) == offsetof(CUDA_MEMCPY2D, srcMemoryType));
static_assert(offsetof(cu::Copy2D, from.device) == offsetof(CUDA_MEMCPY2D, srcDevice));
static_assert(offsetof(cu::Copy2D, to.pitch) == offsetof(CUDA_MEMCPY2D, dstPitch));
static_assert(offsetof(cu::Copy2D, height) == offsetof(CUDA_MEMCPY2D, Height));

using TheirHeuristic = cublasLtMatmulHeuristicResult_t;
static_assert(sizeof(cublas::Heuristic) == sizeof(TheirHeuristic));
static_assert(offsetof(cublas::Heuristic, workspace_bytes) ==
              offsetof(TheirHeuristic, workspaceSize));
static_assert(offsetof(cublas::Heuristic, status) == offsetof(TheirHeuristic, state));

/// Ours have ints for enumerations and plain pointers for handles, so only the sizes can agree.
template <typename... Ours, typename Result, typename... Theirs>
constexpr bool passes_alike(int (* /*ours*/)(Ours...), Result (* /*theirs*/)(Theirs...)) {
  return (
      (sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>) &&
      ...);
}

#define SAME_CALL(theirs, ...) \
  static_assert(test::passes_alike(std::add_pointer_t<int(__VA_ARGS__)>(), decltype (&::theirs)()));
#define SAME_DRIVER_CALL(name, suffix, ...) SAME_CALL(cu##name, __VA_ARGS__)
#define SAME_LIBRARY_CALL(name, ...) SAME_CALL(cublasLt##name, __VA_ARGS__)

}  // namespace tw::test

namespace tw::cu {
TW_CUDA_FUNCTIONS(SAME_DRIVER_CALL)
TW_CUDA_GRAPH_FUNCTIONS(SAME_DRIVER_CALL)
TW_CUDA_SHARING_FUNCTIONS(SAME_DRIVER_CALL)
}  // namespace tw::cu

namespace tw::cublas {
TW_CUBLAS_LT_FUNCTIONS(SAME_LIBRARY_CALL)
}  // namespace tw::cublas
#endif
