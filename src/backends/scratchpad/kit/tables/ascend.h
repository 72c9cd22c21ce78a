// Every name of Ascend C and of Huawei's ACL that a project may use.
//
// Sources are files of github.com/cannmirror/asc-devkit at 0da921b. A bare NAME.md is the page of
// that name under docs/zh/api/SIMD-API. What happens to a NaN is from
// docs/zh/api/附录/Memory矢量计算接口边界值汇总.md, which describes dav-2201; dav-3510 is taken to
// agree. The sizes are from impl/basic_api/utils/kernel_utils_constants.h.
//
// What is absent matters too. The scalar unit has no C library, no double, and no cast between
// float and an unsigned type; the last two are known from users' reports of the compiler's errors.
#pragma once

#include "table.h"

namespace intrinsics {

inline constexpr std::string_view kEveryAscend = "dav-2201 dav-3510";

// clang-format off
inline const Table kAscend = {{
    // Select keeps the last 8 KB of UB, and the Matmul object's messages 128 bytes of L1.
    {"dav-2201", 184 << 10, (512 << 10) - 128, 64 << 10, 128 << 10},
    {"dav-3510", 248 << 10, 512 << 10, 64 << 10, 256 << 10}}, {
    // The language.
    {"__global__ __aicore__ __vector__ __cube__ __gm__ __ubuf__ ASCENDC_CUBE_ONLY", "", 0, kEveryAscend, kMoves,
     "docs/zh/guide/编程指南/语言扩展层/SIMD-BuiltIn关键字.md, docs/zh/guide/编程指南/编译与运行/算子编译/约束说明.md"},
    {"AscendC GM_ADDR half", "", 0, kEveryAscend, kMoves, "impl/basic_api/utils/kernel_utils_macros.h, 内置数据类型.md"},
    {"GetBlockIdx GetBlockNum", "", 0, kEveryAscend, kMoves, "GetBlockIdx.md, GetBlockNum.md"},
    {"LocalTensor GlobalTensor ReinterpretCast GetPhyAddr GetValue SetGlobalBuffer", "", 0, kEveryAscend, kMoves,
     "include/basic_api/kernel_tensor.h"},

    // Buffers, waits and copies.
    {"TPipe GetTPipePtr InitBuffer TQue TBuf Get TPosition VECIN VECOUT VECCALC AllocTensor EnQue DeQue FreeTensor",
     "", 32, kEveryAscend, kMoves, "InitBuffer.md, TQue简介.md, TBuf简介.md, GetTPipePtr.md, TPosition.md"},
    {"SetFlag WaitFlag HardEvent V_S S_V TEventID FetchEventID", "", 0, kEveryAscend, kMoves,
     "SetFlag-WaitFlag(ISASI).md, FetchEventID.md, impl/basic_api/dav_3510/kernel_operator_vec_sel_impl.h"},
    {"PipeBarrier PIPE_ALL", "", 0, kEveryAscend, kMoves, "PipeBarrier(ISASI).md"},
    {"DataCacheCleanAndInvalid CacheLine SINGLE_CACHE_LINE", "", 64, kEveryAscend, kMoves, "DataCacheCleanAndInvalid.md"},
    {"DataCopyPad DataCopyExtParams DataCopyPadExtParams", "u8", 32, kEveryAscend, kMoves,
     "GMToUB非对齐数据搬运(DataCopyPad).md, UBToGM非对齐数据搬运(DataCopyPad).md"},
    {"DataCopy", "f32", 32, kEveryAscend, kMoves, "UBToUB连续数据搬运(DataCopy).md"},

    // The vector unit. The compiler itself puts the barriers between its instructions.
    {"Duplicate", "f32 i32", 32, kEveryAscend, kMoves, "Duplicate.md"},
    {"Add Sub Mul Adds Muls", "f32 i32", 32, kEveryAscend, kIeee, "Add.md, Sub.md, Mul.md, Adds.md, Muls.md"},
    {"Div Abs Sqrt Exp Ln", "f32", 32, kEveryAscend, kIeee, "Div.md, Abs.md, Sqrt.md, Exp.md, Ln.md"},
    {"Max Min Maxs Mins", "f32", 32, kEveryAscend, kIeee, "Max.md, Min.md, Maxs.md, Mins.md"},
    {"ReduceSum ReduceMax ReduceMin", "f32", 32, kEveryAscend, kIeee, "ReduceSum.md, ReduceMax.md, ReduceMin.md"},
    // It gives a bit an element. NE is left out, since it is false of a NaN.
    {"Compare CMPMODE LT LE EQ", "f32", 256, kEveryAscend, kIeee, "Compare.md"},
    {"Select SELMODE VSEL_TENSOR_SCALAR_MODE VSEL_TENSOR_TENSOR_MODE", "f32", 32, kEveryAscend, kMoves, "Select.md"},
    {"ShiftLeft ShiftRight", "u32", 32, kEveryAscend, kMoves, "ShiftLeft.md, ShiftRight.md"},
    // To an integer it saturates, and a NaN becomes 0.
    {"Cast RoundMode CAST_NONE CAST_RINT CAST_FLOOR CAST_CEIL CAST_TRUNC",
     "f32 f16>f32 f32>f16 i32>f32 f32>i32 i8>f16 u8>f16 f16>u8", 32, kEveryAscend, kIeee, "Cast.md"},
    {"TransDataTo5HD TransDataTo5HDParams repeatTimes dstRepStride srcRepStride", "f32", 32, kEveryAscend, kMoves, "TransDataTo5HD.md"},

    // The cube. Its alignment is that of a base tile's rows.
    {"Matmul MatmulType CubeFormat ND GM", "f32 f16>f32 i8>i32", 32, kEveryAscend, kIeee, "Matmul使用说明.md, Mmad.md"},
    {"MatmulConfig GetNormalConfig", "", 0, kEveryAscend, kMoves, "GetNormalConfig.md"},
    {"TCubeTiling usedCoreNum M N Ka Kb singleCoreM singleCoreN singleCoreK baseM baseN baseK stepM stepN stepKa stepKb "
     "depthA1 depthB1 dbL0A dbL0B dbL0C", "", 0, kEveryAscend, kMoves, "TCubeTiling结构体.md"},
    // A kernel for the cube alone needs no workspace: the macro drops that argument.
    {"REGIST_MATMUL_OBJ GetSysWorkSpacePtr", "", 0, kEveryAscend, kMoves,
     "REGIST_MATMUL_OBJ.md, impl/adv_api/detail/kfc/kfc_register_obj.h"},
    {"SetOrgShape SetSingleShape SetTensorA SetTensorB IterateAll End", "", 0, kEveryAscend, kMoves,
     "SetOrgShape.md, SetSingleShape.md, IterateAll.md"},

    // The host.
    {"aclInit aclrtSetDevice aclrtStream aclrtCreateStream aclrtSynchronizeStream aclrtMalloc aclrtMallocHost "
     "aclrtMemcpy aclrtMemcpyAsync ACL_MEM_MALLOC_HUGE_FIRST ACL_MEMCPY_HOST_TO_DEVICE ACL_MEMCPY_DEVICE_TO_HOST",
     "", 0, kEveryAscend, kMoves,
     "examples/01_simd_cpp_api/02_features/00_framework/04_aclgraph/add.asc"},
}};
// clang-format on

}  // namespace intrinsics
