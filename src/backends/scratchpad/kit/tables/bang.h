// Every name of BANG C and of Cambricon's runtime that a project may use.
//
// The SDK's headers are not public, so an architecture has what Cambricon's own kernels use on it.
// A source that starts with a commit is a file of github.com/Cambricon/mlu-ops:
//
//     8d60ac8e   the last that builds for mtp_270 and mtp_290; its files are under bangc-ops/
//     c5198a4d   the last that builds for mtp_372, and it builds for mtp_592 too
//     73adc65d   builds for mtp_592
//
// Other sources are third parties, and so weaker. Alignments are those that mlu-ops observes, by
// kernels/kernel.h and docs/BANG-C-OPS-Develop-Guide.md; newer chips may ask for less.
#pragma once

#include "table.h"

namespace intrinsics {

inline constexpr std::string_view kEveryMlu = "mtp_270 mtp_290 mtp_372 mtp_592";
inline constexpr std::string_view kMlu200 = "mtp_270 mtp_290";
inline constexpr std::string_view kFromMlu300 = "mtp_372 mtp_592";

// clang-format off
inline const Table kBang = {{{"mtp_270"}, {"mtp_290"}, {"mtp_372"}, {"mtp_592"}}, {
    // The language.
    {"__mlu_global__ __mlu_func__ __nram__ __mlu_shared__ half", "", 0, kEveryMlu, kMoves,
     "8d60ac8e kernels/fill/fill_mlu.mlu, kernels/log/log_block.mlu, kernels/utils/common.h"},
    {"__wram__", "", 0, kEveryMlu, kMoves,
     "73adc65d kernels/ms_deform_attn/ms_deform_attn_forward/msda_forward_fast_union1.mlu"},
    {"taskId taskDim taskIdY taskDimY coreId __is_mpu", "", 0, kEveryMlu, kMoves,
     "8d60ac8e kernels/unary_op/unary_op_5pipeline.h, kernels/box_iou_rotated/box_iou_rotated_union1.mlu"},

    // Waits and copies.
    {"__sync", "", 0, kFromMlu300, kMoves, "c5198a4d kernels/logspace/logspace_block.mlu"},
    {"__asm__", "", 0, kEveryMlu, kMoves, "8d60ac8e kernels/psroipool/psroipool_block.mlu, for `sync;`"},
    {"__sync_io __sync_compute", "", 0, kEveryMlu, kMoves,
     "8d60ac8e kernels/poly_nms/poly_nms_block_gen_mask.mlu"},
    {"__sync_cluster", "", 0, kEveryMlu, kMoves, "8d60ac8e kernels/unary_op/unary_op_5pipeline.h"},
    {"__sync_all_ipu", "", 0, kEveryMlu, kMoves,
     "8d60ac8e kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu"},
    {"__memcpy __memcpy_async mluMemcpyDirection_t GDRAM2NRAM NRAM2GDRAM NRAM2NRAM GDRAM2SRAM SRAM2NRAM",
     "", 1, kEveryMlu, kMoves,
     "8d60ac8e kernels/unary_op/unary_op_5pipeline.h, kernels/yolo_box/yolo_box_block.mlu,"
     " kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu"},
    {"NRAM2WRAM", "", 128, kEveryMlu, kMoves,
     "c5198a4d kernels/fft/fft_optm_device/fft_generic_butterfly.h; on mtp_270, as __bang_conv"},

    // Arithmetic.
    {"__bang_write_value", "f32 i32", 128, kEveryMlu, kMoves, "8d60ac8e kernels/utils/common.h"},
    {"__bang_add __bang_sub __bang_mul __bang_add_scalar __bang_mul_scalar", "f32", 128, kEveryMlu, kIeee,
     "8d60ac8e kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu"},
    {"__bang_add __bang_sub __bang_mul __bang_add_scalar __bang_mul_scalar", "i32", 128, kFromMlu300, kMoves,
     "c5198a4d kernels/sparse_conv/get_indice_pairs/get_indice_pairs_utils.h, kernels/utils/philox_generator.h"},
    {"__bang_cycle_add __bang_cycle_mul", "f32", 128, kEveryMlu, kIeee,
     "8d60ac8e kernels/prior_box/prior_box_block.mlu, kernels/box_iou_rotated/box_iou_rotated_utils.h"},
    {"__bang_div", "f32", 128, "mtp_592", kIeee, "73adc65d kernels/utils/common.h"},
    {"__bang_recip __bang_pow2 __bang_log2", "f32", 128, kFromMlu300, kIeee, "c5198a4d kernels/utils/common.h"},
    {"__bang_sqrt", "f32", 128, kFromMlu300, kIeee, "c5198a4d kernels/sqrt/sqrt_union1.mlu"},
    {"__bang_floor", "f32", 128, kFromMlu300, kIeee, "c5198a4d kernels/lgamma/lgamma_block.mlu"},
    {"__bang_abs", "f32", 128, kFromMlu300, kIeee, "c5198a4d kernels/abs/abs_block.mlu"},
    {"__bang_active_abs", "f32", 128, kMlu200, kIeee, "8d60ac8e kernels/box_iou_rotated/box_iou_rotated_utils.h"},
    {"__bang_maxequal __bang_minequal", "f32", 128, kEveryMlu, kKeepsFirst,
     "8d60ac8e kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu; "
     "for NaN, 73adc65d kernels/focal_loss_sigmoid/focal_loss_sigmoid_forward_union1.mlu"},
    {"__bang_maxeq_scalar __bang_mineq_scalar", "f32", 128, kFromMlu300, kUnstated,
     "8d60ac8e kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu"},

    // Comparisons give 1 or 0 in the type of their operands. The bit operations count bytes.
    {"__bang_eq __bang_le __bang_gt", "f32", 128, kEveryMlu, kIeee,
     "8d60ac8e kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu"},
    {"__bang_not", "f32", 128, kEveryMlu, kUnstated, "8d60ac8e kernels/box_iou_rotated/box_iou_rotated_utils.h"},
    {"__bang_band __bang_bor __bang_bxor", "char", 128, kMlu200, kMoves,
     "8d60ac8e kernels/utils/common.h, kernels/poly_nms/poly_nms_block_gen_result.mlu"},
    {"__bang_band __bang_bor __bang_bnot", "i8", 128, kFromMlu300, kMoves, "c5198a4d kernels/lgamma/lgamma_block.mlu"},

    // Casts.
    {"__bang_half2float", "f16>f32", 128, kEveryMlu, kIeee, "8d60ac8e kernels/log/log_block.mlu"},
    {"__bang_float2half_rn", "f32>f16", 128, kFromMlu300, kIeee, "c5198a4d kernels/utils/common.h"},
    {"__bang_int82float", "i8>f32", 128, kFromMlu300, kMoves,
     "c5198a4d kernels/diff_iou_rotated_sort_vertices_forward/diff_iou_rotated_sort_vertices_forward_block.mlu"},
    {"__bang_int322float_rn", "i32>f32", 128, kFromMlu300, kMoves, "c5198a4d kernels/roiaware_pool3d/roiaware_pool3d_union1.mlu"},
    {"__bang_float2int32_tz", "f32>i32", 128, kFromMlu300, kUnstated, "c5198a4d kernels/roiaware_pool3d/roiaware_pool3d_union1.mlu"},

    // The matrix unit. Its alignment is that of K; N is a multiple of 64.
    {"__bang_transpose", "f32", 128, kEveryMlu, kMoves,
     "8d60ac8e kernels/generate_proposals_v2/generate_proposals_v2_union1.mlu"},
    {"__bang_reshape_filter", "f32", 64, kFromMlu300, kMoves, "c5198a4d kernels/fft/fft_optm_device/fft_generic_butterfly.h"},
    {"__bang_transpose __bang_reshape_filter", "f16 i8", 64, kEveryMlu, kMoves,
     "a third party's copy of the declarations of an SDK for mtp_270; its repository is not identified"},
    {"__bang_matmul", "f32", 64, kFromMlu300, kIeee, "c5198a4d kernels/fft/fft_optm_device/fft_generic_butterfly.h"},
    {"__bang_matmul", "f16>f32", 64, "mtp_592", kIeee, "shuwenhe/mlu-operator docs/GEMM_MATRIX_INSTRUCTION_ANALYSIS.md"},
    {"__bang_conv", "i8>f32", 64, kEveryMlu, kMoves,
     "smarsu/smnet-eager smnet/third_party/mlu/kernel/conv2d.mlu, which is for mtp_270; newer chips are taken to keep it"},

    // The host.
    {"cnrtDim3_t cnrtFuncTypeBlock cnrtFuncTypeUnion1 cnrtFuncTypeUnion2 cnrtFuncTypeUnion4 cnrtFuncTypeUnion8 "
     "cnrtFuncTypeUnion16 cnrtMalloc cnrtHostMalloc cnrtMemcpyAsync cnrtQueueSync", "", 0, kEveryMlu, kMoves,
     "c5198a4d kernels/fft and kernels/dynamic_point_to_voxel"},
    {"cnrtSetDevice cnrtQueue_t cnrtQueueCreate cnrtMemcpy cnrtMemcpyHostToDev cnrtMemcpyDevToHost", "", 0, kEveryMlu, kMoves,
     "73adc65d samples/mlu-ops/poly_nms_sample/poly_nms_sample.cc"},
}};
// clang-format on

}  // namespace intrinsics
