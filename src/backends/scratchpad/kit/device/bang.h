// What the kernels need beyond single BANG C intrinsics.
//
// A function that some architecture lacks the intrinsics for is a template, so that the compiler
// looks for those only where a kernel calls it. Every result may be one of the operands, unless
// their types differ. `spare` and `other` are tiles to work in.
#pragma once

#include <bang.h>

#define FUNCTION __mlu_func__
#define GLOBAL
#define LOCAL
#define TASK taskId

#include "scalars.h"

typedef float* Tile;  // In NRAM.
enum Reducer { kSum, kProduct, kMax, kMin };

FUNCTION Tile advance(Tile tile, int floats) { return tile + floats; }

// A tile of another type: for scalar code, and for an intrinsic.
template <typename T>
FUNCTION T* elements(Tile tile) {
  return (T*)tile;
}
template <typename T>
FUNCTION T* view(Tile tile) {
  return (T*)tile;
}

// Scalar and vector instructions keep their order, and scalar stores need no flush.
FUNCTION void before_scalars() {}
FUNCTION void after_scalars() {}
FUNCTION void publish(i64*) {}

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
FUNCTION void fill_bits(Tile to, i32 bits, int floats) {
  __bang_write_value((i32*)to, floats, bits);
}

// Sets each row from byte `used` to byte `pitch`. `spare` holds one row.
FUNCTION void fill_tails(Tile tile, int rows, int used, int pitch, float value, Tile spare) {
  if (used == pitch) return;
  fill(spare, value, (pitch + 127) / 128 * 32);
  __memcpy((char*)tile + used, spare, pitch - used, NRAM2NRAM, pitch, 0, rows - 1);
}

template <typename T>
FUNCTION void exponentials(T* to, T* from, int count) {
  __bang_mul_scalar(to, from, 1.44269504f, count);
  __bang_pow2(to, to, count);
}

template <typename T>
FUNCTION void logarithms(T* to, T* from, int count) {
  __bang_log2(to, from, count);
  __bang_mul_scalar(to, to, 0.693147181f, count);
}

// The intrinsics keep their first operand if either is NaN. So that is the tile, where the other is
// a number; and otherwise both orders are taken, since a NaN's bits survive an or. `Byte` is the
// type that the architecture's bit operations take.
template <bool kLarger>
FUNCTION void extreme_or_first(Tile to, Tile a, Tile b, int count) {
  kLarger ? __bang_maxequal(to, a, b, count) : __bang_minequal(to, a, b, count);
}

template <bool kLarger>
FUNCTION void bound(Tile to, Tile from, float number, int count, Tile spare) {
  fill(spare, number, count);
  extreme_or_first<kLarger>(to, from, spare, count);
}

template <bool kLarger, typename Byte>
FUNCTION void extreme(Tile to, Tile a, Tile b, int count, Tile spare) {
  extreme_or_first<kLarger>(spare, b, a, count);
  extreme_or_first<kLarger>(to, a, b, count);
  __bang_bor((Byte*)to, (Byte*)to, (Byte*)spare, count * 4);
}

// A condition is a float, 1 or 0. These two widen it to a mask of 32 bits.
template <typename Byte, typename Word = i32>
FUNCTION void choose(Tile to, Tile condition, Tile a, Tile b, int count, Tile spare, Tile other) {
  Byte* const mask = (Byte*)spare;
  __bang_float2int32_tz((Word*)mask, condition, count, 0);
  __bang_mul_scalar((Word*)mask, (Word*)mask, -1, count);
  __bang_bnot((Byte*)other, mask, count * 4);
  __bang_band((Byte*)other, (Byte*)other, (Byte*)b, count * 4);
  __bang_band((Byte*)to, mask, (Byte*)a, count * 4);
  __bang_bor((Byte*)to, (Byte*)to, (Byte*)other, count * 4);
}

// With no integers, the ones come from the bits of two floats. Adding 0 clears the sign of -0.
template <typename Byte>
FUNCTION void choose_by_floats(Tile to, Tile condition, Tile a, Tile b, int count, Tile spare,
                               Tile other) {
  Byte* const mask = (Byte*)spare;
  __bang_mul_scalar(spare, condition, float_of_bits(0x7f7fffffU), count);
  __bang_mul_scalar(other, condition, float_of_bits(0x80800000U), count);
  __bang_add_scalar(other, other, 0.0f, count);
  __bang_bor(mask, mask, (Byte*)other, count * 4);
  __bang_bxor((Byte*)other, (Byte*)a, (Byte*)b, count * 4);
  __bang_band((Byte*)other, (Byte*)other, mask, count * 4);
  __bang_bxor((Byte*)to, (Byte*)other, (Byte*)b, count * 4);
}

// Casts that wrap. One copy takes a limited number of pieces; the limit is a guess.
FUNCTION void low_bytes(void* to, const i32* from, int count) {
  for (int done = 0; done < count; done += 4096) {
    const int left = count - done;
    __memcpy((char*)to + done, from + done, 1, NRAM2NRAM, 1, 4, (left < 4096 ? left : 4096) - 1);
  }
}

// Combines `runs` consecutive runs of `floats` into the first, as a tree.
template <Reducer kReducer, typename Byte>
FUNCTION void fold_runs(Tile tile, int runs, int floats, Tile spare) {
  for (; runs > 1; runs -= runs / 2) {
    const Tile last = tile + (runs - runs / 2) * floats;
    const int count = runs / 2 * floats;
    if (kReducer == kSum) __bang_add(tile, tile, last, count);
    if (kReducer == kProduct) __bang_mul(tile, tile, last, count);
    if (kReducer == kMax || kReducer == kMin)
      extreme<kReducer == kMax, Byte>(tile, tile, last, count, spare);
  }
}

// Each row is folded to 32 floats. Transposed, those are then folded for all rows at once.
template <Reducer kReducer, typename Byte>
FUNCTION void reduce_rows(Tile results, Tile tile, int rows, int pitch, Tile spare) {
  const int padded = (rows + 31) / 32 * 32;
  const Tile flipped = spare + 32 * padded, row = flipped + 32 * padded;
  if (pitch == 32) copy_tile(spare, tile, 32 * rows);
  for (int r = 0; r < rows && pitch > 32; ++r) {
    copy_tile(row, tile + r * pitch, pitch);
    fold_runs<kReducer, Byte>(row, pitch / 32, 32, row + pitch);
    copy_tile(spare + 32 * r, row, 32);
  }
  __bang_transpose(flipped, spare, padded, 32);
  fold_runs<kReducer, Byte>(flipped, 32, padded, spare);
  copy_tile(results, flipped, padded);
}

// Moves a matrix of `depth` rows to WRAM, in that memory's own order. `spare` holds two of them.
template <typename T>
FUNCTION void keep_weights(float* to, T* from, int depth, int columns, Tile spare) {
  T* const filter = (T*)spare;
  const int count = depth * columns;
  __bang_transpose(filter, from, depth, columns);
  __bang_reshape_filter(filter + count, filter, columns, 1, 1, depth);
  __memcpy(to, filter + count, count * sizeof(T), NRAM2WRAM);
}

// A product for a matrix unit that takes no floats. `spare` holds three right factors.
template <typename Byte>
FUNCTION void multiply_by_vectors(Tile to, Tile left, Tile right, int rows, int depth, int columns,
                                  Tile spare) {
  const int count = depth * columns;
  const Tile products = spare + count, terms = products + count;
  __bang_transpose(spare, right, depth, columns);
  for (int r = 0; r < rows; ++r) {
    __bang_cycle_mul(products, spare, left + r * depth, count, depth);
    __bang_transpose(terms, products, columns, depth);
    fold_runs<kSum, Byte>(terms, depth, columns, products);
    copy_tile(to + r * columns, terms, columns);
  }
}
