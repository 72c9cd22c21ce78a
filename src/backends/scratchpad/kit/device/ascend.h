// What the kernels need beyond single Ascend C calls.
#pragma once

#include <math.h>

#include "kernel_operator.h"
#include "lib/matmul_intf.h"

#define FUNCTION __aicore__ inline
#define GLOBAL __gm__
#define LOCAL __ubuf__
#define TASK GetBlockIdx()

#include "scalars.h"

using namespace AscendC;

typedef LocalTensor<float> Tile;  // In UB.

FUNCTION Tile advance(Tile tile, int floats) { return tile[floats]; }

template <typename T>
FUNCTION LOCAL T* elements(Tile tile) {
  return (LOCAL T*)tile.GetPhyAddr();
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

FUNCTION GlobalTensor<u8> bytes_at(GLOBAL const void* address) {
  GlobalTensor<u8> tensor;
  tensor.SetGlobalBuffer((GLOBAL u8*)address);
  return tensor;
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
    DataCopyPad(to[r * pitch / 4].ReinterpretCast<u8>(),
                bytes_at((GLOBAL const char*)from + r * stride), shape,
                DataCopyPadExtParams<u8>{false, 0, 0, 0});
  }
}

FUNCTION void copy_out(GLOBAL void* to, i64 stride, Tile from, int pitch, int bytes, int rows) {
  const int count = rows_at_once(stride, bytes, rows);
  const u32 gap = count > 1 ? stride - bytes : 0;
  const DataCopyExtParams shape = {(u16)count, (u32)bytes, (u32)(pitch - bytes) / 32, gap, 0};
  for (int r = 0; r < rows; r += count) {
    DataCopyPad(bytes_at((GLOBAL char*)to + r * stride), from[r * pitch / 4].ReinterpretCast<u8>(),
                shape);
  }
}

FUNCTION void copy_tile(Tile to, Tile from, int floats) { DataCopy(to, from, floats); }

FUNCTION void fill(Tile to, float value, int floats) { Duplicate(to, value, floats); }

// Sets each row from `lanes` to `pitch`. A mask covers what lies before the first aligned float.
FUNCTION void fill_tails(Tile tile, int rows, int lanes, int pitch, float value, Tile) {
  const int aligned = (lanes + 7) / 8 * 8;
  uint64_t mask[2] = {0xffULL >> lanes % 8 << lanes % 8, 0};
  for (int r = 0; r < rows && lanes < pitch; ++r) {
    if (lanes < aligned) Duplicate(tile[r * pitch + aligned - 8], value, mask, 1, 1, 8);
    if (aligned < pitch) Duplicate(tile[r * pitch + aligned], value, pitch - aligned);
  }
}

FUNCTION float first_of(Tile tile) {
  before_scalars();
  const float value = tile.GetValue(0);
  after_scalars();
  return value;
}

FUNCTION float row_sum(Tile row, int floats, Tile spare) {
  ReduceSum(spare, row, spare[8], floats);
  return first_of(spare);
}

FUNCTION float row_max(Tile row, int floats, Tile spare) {
  ReduceMax(spare, row, spare[8], floats);
  return first_of(spare);
}

// Moves a matrix of `depth` rows to L1, in the cube's own order.
FUNCTION void keep_weights(Tile to, Tile from, u16 depth, u16 columns) {
  hand_over<HardEvent::V_MTE3>();
  DataCopy(to, from, Nd2NzParams{1, depth, columns, 0, columns, depth, 1, 0});
  hand_over<HardEvent::MTE3_V>();
}

typedef Matmul<MatmulType<TPosition::VECOUT, CubeFormat::ND, float>,
               MatmulType<TPosition::TSCM, CubeFormat::NZ, float>,
               MatmulType<TPosition::VECIN, CubeFormat::ND, float>>
    Cube;

FUNCTION TCubeTiling cube_tiling(int rows, int depth, int columns) {
  TCubeTiling tiling = {};
  tiling.usedCoreNum = 1;
  tiling.M = tiling.singleCoreM = rows;
  tiling.N = tiling.singleCoreN = columns;
  tiling.Ka = tiling.Kb = tiling.singleCoreK = depth;
  tiling.baseM = rows < 128 ? (rows + 15) / 16 * 16 : 128;
  tiling.baseN = 64;
  tiling.baseK = 32;
  tiling.depthA1 = tiling.depthB1 = tiling.stepM = tiling.stepN = tiling.stepKa = tiling.stepKb = 1;
  return tiling;
}

FUNCTION void multiply(Cube& cube, Tile to, Tile left, Tile weights, int rows) {
  cube.SetTail(rows);
  cube.SetTensorA(left);
  cube.SetTensorB(weights);
  cube.IterateAll(to);
  cube.End();
}
