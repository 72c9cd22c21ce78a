#pragma once

#include <array>
#include <string_view>

#include "base/dtype.h"

namespace tw::gpu {

/// An instruction of tensor cores, from sm_80 on. A warp multiplies 16 rows of A by 8 columns of B,
/// over 32 bytes of terms. Counted in 32-bit words, all of them lay out their operands alike, which
/// is also how `ldmatrix` delivers them. Integer sums are exact: none saturates.
struct MmaInstruction {
  DType a;  ///< As stored. Float32 is rounded to tf32 in registers.
  DType b;
  DType sum;
  std::string_view name;  ///< In PTX.
};

inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;
inline constexpr int kMmaBytes = 32;

// clang-format off
inline constexpr auto kMmaInstructions = std::to_array<MmaInstruction>({
    {DType::F32,  DType::F32,  DType::F32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"},
    {DType::F16,  DType::F16,  DType::F32, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"},
    {DType::BF16, DType::BF16, DType::F32, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"},
    {DType::I8,   DType::I8,   DType::I32, "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"},
    {DType::I8,   DType::U8,   DType::I32, "mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32"},
    {DType::U8,   DType::I8,   DType::I32, "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"},
    {DType::U8,   DType::U8,   DType::I32, "mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32"},
});
// clang-format on

}  // namespace tw::gpu
