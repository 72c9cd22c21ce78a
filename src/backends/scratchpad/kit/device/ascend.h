// What the kernels need beyond single Ascend C calls.
//
// Every result may be one of the operands, unless their types differ. `spare` and `other` are tiles
// to work in.
#pragma once

#include "kernel_operator.h"

// No kernel mixes the cube with vector cores, so a product needs no messages between them.
#define ASCENDC_CUBE_ONLY
#include "lib/matmul_intf.h"

#define FUNCTION __aicore__ inline
#define GLOBAL __gm__
#define LOCAL __ubuf__
#define TASK GetBlockIdx()

#include "scalars.h"

using namespace AscendC;

typedef LocalTensor<float> Tile;  // In UB.
enum Reducer { kSum, kProduct, kMax, kMin };

FUNCTION Tile advance(Tile tile, int floats) { return tile[floats]; }

// A tile of another type: for scalar code, and for an instruction.
template <typename T>
FUNCTION LOCAL T* elements(Tile tile) {
  return (LOCAL T*)tile.GetPhyAddr();
}
template <typename T>
FUNCTION LocalTensor<T> view(Tile tile) {
  return tile.ReinterpretCast<T>();
}

// The second pipe that the event names waits for the first.
template <HardEvent kEvent>
FUNCTION void hand_over() {
  const TEventID event = GetTPipePtr()->FetchEventID(kEvent);
  SetFlag<kEvent>(event);
  WaitFlag<kEvent>(event);
}

FUNCTION void before_scalars() { hand_over<HardEvent::V_S>(); }
FUNCTION void after_scalars() { hand_over<HardEvent::S_V>(); }

template <typename T>
FUNCTION GlobalTensor<T> tensor_at(GLOBAL const void* address) {
  GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer((GLOBAL T*)address);
  return tensor;
}

// Scalar stores stay in the core's cache until their line is written back.
FUNCTION void publish(GLOBAL i64* line) {
  DataCacheCleanAndInvalid<i64, CacheLine::SINGLE_CACHE_LINE>(tensor_at<i64>(line));
}

// A copy names the gaps between its rows: in bytes in main memory, in units of 32 bytes in UB.
// So rows that overlap go one by one.
FUNCTION int rows_at_once(i64 stride, int bytes, int rows) {
  return stride >= bytes && stride <= 0x7fffffff ? rows : 1;
}

FUNCTION void copy_in(Tile to, int pitch, GLOBAL const void* from, i64 stride, int bytes,
                      int rows) {
  const int count = rows_at_once(stride, bytes, rows);
  const u32 gap = count > 1 ? stride - bytes : 0;
  const DataCopyExtParams shape = {(u16)count, (u32)bytes, gap, (u32)(pitch - bytes) / 32, 0};
  for (int r = 0; r < rows; r += count) {
    DataCopyPad(view<u8>(to[r * pitch / 4]), tensor_at<u8>((GLOBAL const char*)from + r * stride),
                shape, DataCopyPadExtParams<u8>{false, 0, 0, 0});
  }
}

FUNCTION void copy_out(GLOBAL void* to, i64 stride, Tile from, int pitch, int bytes, int rows) {
  const int count = rows_at_once(stride, bytes, rows);
  const u32 gap = count > 1 ? stride - bytes : 0;
  const DataCopyExtParams shape = {(u16)count, (u32)bytes, (u32)(pitch - bytes) / 32, gap, 0};
  for (int r = 0; r < rows; r += count) {
    DataCopyPad(tensor_at<u8>((GLOBAL char*)to + r * stride), view<u8>(from[r * pitch / 4]), shape);
  }
}

FUNCTION void copy_tile(Tile to, Tile from, int floats) { DataCopy(to, from, floats); }

FUNCTION void fill(Tile to, float value, int floats) { Duplicate(to, value, floats); }
FUNCTION void fill_bits(Tile to, i32 bits, int floats) { Duplicate(view<i32>(to), bits, floats); }

// Sets each row of floats from byte `used` to byte `pitch`. A mask covers what lies before the
// first aligned float.
FUNCTION void fill_tails(Tile tile, int rows, int used, int pitch, float value, Tile) {
  const int lanes = used / 4, room = pitch / 4, aligned = (lanes + 7) / 8 * 8;
  uint64_t mask[2] = {0xffULL >> lanes % 8 << lanes % 8, 0};
  for (int r = 0; r < rows && lanes < room; ++r) {
    if (lanes < aligned) Duplicate(tile[r * room + aligned - 8], value, mask, 1, 1, 8);
    if (aligned < room) Duplicate(tile[r * room + aligned], value, room - aligned);
  }
}

// A condition is a float, 1 or 0, where the instructions have a bit.
FUNCTION void compare(Tile to, Tile a, Tile b, CMPMODE mode, int count, Tile spare) {
  Compare(view<u8>(spare), a, b, mode, count);
  fill(to, 1.0f, count);
  Select(to, view<u8>(spare), to, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
}

FUNCTION void choose(Tile to, Tile condition, Tile a, Tile b, int count, Tile spare, Tile other) {
  fill(other, 0.0f, count);
  Compare(view<u8>(spare), other, condition, CMPMODE::LT, count);
  Select(to, view<u8>(spare), a, b, SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
}

FUNCTION void complement(Tile to, Tile condition, int count) {
  Adds(to, condition, -1.0f, count);
  Abs(to, to, count);
}

// Bytes come and go by way of half, which holds each exactly.
template <typename T>
FUNCTION void widen_bytes(Tile to, LocalTensor<T> from, int count, Tile spare) {
  Cast(view<half>(spare), from, RoundMode::CAST_NONE, count);
  Cast(to, view<half>(spare), RoundMode::CAST_NONE, count);
}

// Cast would saturate, so the shifts drop the other bytes first.
template <typename T>
FUNCTION void low_bytes(LocalTensor<T> to, LocalTensor<i32> from, int count, Tile spare,
                        Tile other) {
  ShiftLeft(view<u32>(spare), from.ReinterpretCast<u32>(), 24U, count);
  ShiftRight(view<u32>(spare), view<u32>(spare), 24U, count);
  Cast(other, view<i32>(spare), RoundMode::CAST_RINT, count);
  Cast(view<half>(spare), other, RoundMode::CAST_RINT, count);
  Cast(to.template ReinterpretCast<u8>(), view<half>(spare), RoundMode::CAST_RINT, count);
}

// A repeat turns 8 columns of 16 rows into 8 rows of two blocks. Both sides are multiples of 32.
FUNCTION void transpose(Tile to, Tile from, int rows, int columns) {
  const int most_columns = 1024;  // There are at most 255 repeats.
  for (int row = 0; row < rows; row += 16) {
    for (int column = 0; column < columns; column += most_columns) {
      uint64_t targets[16], sources[16];
      for (int i = 0; i < 16; ++i) {
        sources[i] = (uint64_t)from[(row + i) * columns + column].GetPhyAddr();
        targets[i] = (uint64_t)to[(column + i / 2) * rows + row + i % 2 * 8].GetPhyAddr();
      }
      TransDataTo5HDParams repeats;
      repeats.repeatTimes = (columns - column < most_columns ? columns - column : most_columns) / 8;
      repeats.dstRepStride = rows;
      repeats.srcRepStride = 1;
      TransDataTo5HD<float>(targets, sources, repeats);
    }
  }
}

// No instruction multiplies a row's terms, so the scalar unit does the last eight.
template <Reducer kReducer>
FUNCTION void reduce_rows(Tile results, Tile tile, int rows, int pitch, Tile spare) {
  for (int r = 0; r < rows; ++r) {
    const Tile row = tile[r * pitch];
    if (kReducer == kSum) ReduceSum(spare, row, spare[8], pitch);
    if (kReducer == kMax) ReduceMax(spare, row, spare[8], pitch);
    if (kReducer == kMin) ReduceMin(spare, row, spare[8], pitch);
    if (kReducer == kProduct) {
      copy_tile(spare, row, pitch);
      for (int runs = pitch / 8; runs > 1; runs -= runs / 2)
        Mul(spare, spare, spare[(runs - runs / 2) * 8], runs / 2 * 8);
    }
    before_scalars();
    float total = spare.GetValue(0);
    for (int i = 1; i < 8 && kReducer == kProduct; ++i) total *= spare.GetValue(i);
    elements<float>(results)[r] = total;
    after_scalars();
  }
}

// This lets rows lie more than 65,535 elements apart.
constexpr MatmulConfig kLongRows = GetNormalConfig(true);

template <typename T>
using InMainMemory = MatmulType<TPosition::GM, CubeFormat::ND, T>;
template <typename Factor, typename Sum>
using Cube = Matmul<InMainMemory<Factor>, InMainMemory<Factor>, InMainMemory<Sum>,
                    InMainMemory<Sum>, kLongRows>;

struct Extents {
  int rows, columns, depth;
};

// The cube multiplies `base` at a time, and L1 holds `steps` of those along K. Both L1 and L0 are
// double-buffered.
FUNCTION TCubeTiling cube_tiling(Extents whole, Extents tile, Extents base, int steps) {
  TCubeTiling tiling = {};
  tiling.usedCoreNum = GetBlockNum();
  tiling.M = whole.rows;
  tiling.N = whole.columns;
  tiling.Ka = tiling.Kb = whole.depth;
  tiling.singleCoreM = tile.rows;
  tiling.singleCoreN = tile.columns;
  tiling.singleCoreK = tile.depth;
  tiling.baseM = base.rows;
  tiling.baseN = base.columns;
  tiling.baseK = base.depth;
  tiling.stepM = tiling.stepN = 1;
  tiling.stepKa = tiling.stepKb = steps;
  tiling.depthA1 = tiling.depthB1 = 2 * steps;
  tiling.dbL0A = tiling.dbL0B = 2;
  tiling.dbL0C = 1;
  return tiling;
}

// A matrix in main memory, and the elements from one of its rows to the next.
struct Strided {
  GLOBAL const void* start;
  int stride;
};

template <typename Factor, typename Sum>
FUNCTION void multiply(Cube<Factor, Sum>& cube, Strided to, Strided left, Strided right,
                       Extents size) {
  cube.SetOrgShape(size.rows, right.stride, left.stride, size.depth, to.stride);
  cube.SetSingleShape(size.rows, size.columns, size.depth);
  cube.SetTensorA(tensor_at<Factor>(left.start));
  cube.SetTensorB(tensor_at<Factor>(right.start));
  cube.IterateAll(tensor_at<Sum>(to.start));
  cube.End();
}
