#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The part of cuBLASLt that is used, declared here so that building needs no SDK. Handles and
// descriptors are pointers, and enumerations are ints.

namespace tw::cublas {

// X(our name, the header's name, value)
#define TW_CUBLAS_LT_CONSTANTS(X)                                \
  X(kFloat32, CUDA_R_32F, 0)                                     \
  X(kFloat16, CUDA_R_16F, 2)                                     \
  X(kBfloat16, CUDA_R_16BF, 14)                                  \
  X(kTransposed, CUBLAS_OP_T, 1)                                 \
  X(kComputeF32, CUBLAS_COMPUTE_32F, 68)                         \
  X(kComputePedantic, CUBLAS_COMPUTE_32F_PEDANTIC, 69)           \
  X(kComputeF16, CUBLAS_COMPUTE_32F_FAST_16F, 74)                \
  X(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)              \
  X(kFirstOperation, CUBLASLT_MATMUL_DESC_TRANSA, 3)             \
  X(kSecondOperation, CUBLASLT_MATMUL_DESC_TRANSB, 4)            \
  X(kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                 \
  X(kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)          \
  X(kAddBias, CUBLASLT_EPILOGUE_BIAS, 4)                         \
  X(kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  X(kReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)  \
  X(kAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)  \
  X(kAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)  \
  X(kAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)  \
  X(kAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)  \
  X(kReduceInWorkspace, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)

#define TW_DEFINE(name, theirs, value) inline constexpr int name = value;
TW_CUBLAS_LT_CONSTANTS(TW_DEFINE)
#undef TW_DEFINE

/// cublasLtMatmulHeuristicResult_t.
struct Heuristic {
  std::array<uint64_t, 8> algorithm{};
  size_t workspace_bytes = 0;
  int status = 0;
  float waves = 0;
  std::array<int, 4> reserved{};
};

// X(name without `cublasLt`, parameters). Each returns 0 for success.
#define TW_CUBLAS_LT_FUNCTIONS(X)                                                             \
  X(Create, void**)                                                                           \
  X(Destroy, void*)                                                                           \
  X(MatmulDescCreate, void**, int, int)                                                       \
  X(MatmulDescDestroy, void*)                                                                 \
  X(MatmulDescSetAttribute, void*, int, const void*, size_t)                                  \
  X(MatrixLayoutCreate, void**, int, uint64_t, uint64_t, int64_t)                             \
  X(MatrixLayoutDestroy, void*)                                                               \
  X(MatmulPreferenceCreate, void**)                                                           \
  X(MatmulPreferenceDestroy, void*)                                                           \
  X(MatmulPreferenceSetAttribute, void*, int, const void*, size_t)                            \
  X(MatmulAlgoGetHeuristic, void*, void*, void*, void*, void*, void*, void*, int, Heuristic*, \
    int*)                                                                                     \
  X(Matmul, void*, void*, const void*, const void*, void*, const void*, void*, const void*,   \
    const void*, void*, void*, void*, const void*, void*, size_t, void*)

}  // namespace tw::cublas
