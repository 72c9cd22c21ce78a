// What the kernels need beyond single BANG C intrinsics.
#pragma once

#include <bang.h>
#include <math.h>

#define FUNCTION __mlu_func__
#define GLOBAL
#define LOCAL
#define TASK taskId

#include "scalars.h"

typedef float* Tile;  // In NRAM.

FUNCTION Tile advance(Tile tile, int floats) { return tile + floats; }

template <typename T>
FUNCTION T* elements(Tile tile) {
  return (T*)tile;
}

// Scalar and vector instructions keep their order.
FUNCTION void before_scalars() {}
FUNCTION void after_scalars() {}

// A strided copy cannot have rows that overlap.
template <mluMemcpyDirection_t kDirection>
FUNCTION void copy_rows(void* to, i64 to_stride, const void* from, i64 from_stride, int bytes,
                        int rows) {
  const i64 longest = 0x7fffffff;
  if (to_stride >= bytes && from_stride >= bytes && to_stride <= longest &&
      from_stride <= longest) {
    __memcpy_async(to, from, bytes, kDirection, to_stride, from_stride, rows - 1);
    return;
  }
  for (int r = 0; r < rows; ++r)
    __memcpy_async((char*)to + r * to_stride, (const char*)from + r * from_stride, bytes,
                   kDirection);
}

FUNCTION void copy_in(Tile to, int pitch, const void* from, i64 stride, int bytes, int rows) {
  copy_rows<GDRAM2NRAM>(to, pitch, from, stride, bytes, rows);
}

FUNCTION void copy_out(void* to, i64 stride, Tile from, int pitch, int bytes, int rows) {
  copy_rows<NRAM2GDRAM>(to, stride, from, pitch, bytes, rows);
}

// The memory core's copy for its whole cluster, and each core's copy of that.
FUNCTION void copy_to_cluster(float* to, int pitch, const void* from, i64 stride, int bytes,
                              int rows) {
  copy_rows<GDRAM2SRAM>(to, pitch, from, stride, bytes, rows);
}

FUNCTION void copy_from_cluster(Tile to, const float* from, int floats) {
  __memcpy_async(to, from, floats * 4, SRAM2NRAM);
}

FUNCTION void copy_tile(Tile to, Tile from, int floats) {
  __memcpy(to, from, floats * 4, NRAM2NRAM);
}

FUNCTION void fill(Tile to, float value, int floats) { __bang_write_value(to, floats, value); }

// Sets each row from `lanes` to `pitch`. `spare` holds one row.
FUNCTION void fill_tails(Tile tile, int rows, int lanes, int pitch, float value, Tile spare) {
  if (lanes == pitch) return;
  fill(spare, value, pitch);
  __memcpy(tile + lanes, spare, (pitch - lanes) * 4, NRAM2NRAM, pitch * 4, 0, rows - 1);
}

FUNCTION void exponentials(Tile to, Tile from, int floats) {
  __bang_mul_scalar(to, from, 1.44269504f, floats);
  __bang_pow2(to, to, floats);
}

FUNCTION float row_sum(Tile row, int floats, Tile) { return __bang_sum(row, floats); }

FUNCTION float row_max(Tile row, int floats, Tile spare) {
  __bang_argmax(spare, row, floats);
  return spare[0];
}

// Moves a matrix of `depth` rows to WRAM, in that memory's own order. `spare` holds two of them.
FUNCTION void keep_weights(float* to, Tile from, int depth, int columns, Tile spare) {
  const int floats = depth * columns;
  __bang_transpose(spare, from, depth, columns);
  __bang_reshape_filter(spare + floats, spare, columns, 1, 1, depth);
  __memcpy(to, spare + floats, floats * 4, NRAM2WRAM);
}
