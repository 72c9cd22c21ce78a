// How a core walks through its share of a kernel's tiles, and copies rows that lie apart.
#pragma once

#include "intrinsics.h"
#include "scalar_math.h"

// A result is `outers` matrices of `rows` by `lanes`. Each tile of it takes a step for each of
// `folds` times each run of `tile_terms` out of `terms`. An item is one step of one tile.
struct Walk {
  int outers, rows, tile_rows, lanes, tile_lanes, folds, terms, tile_terms;
  int sharing_cores;   // Cores that take neighbouring rows, in step, and so need the same weights.
  int unit;            // Tiles that stay together in one share.
  bool keeps_weights;  // Those of all steps stay on the chip, from one tile to the next.
};

struct Share {
  int first_tile, items, member;
};

struct Item {
  bool exists;
  bool first, last;  // Of its tile's steps.
  bool fresh;        // Its weights are not on the chip yet.
  int outer, row, rows, lane, lanes, step, fold, term, terms;
  int slot;  // Of its weights.
};

FUNCTION int smaller(int a, int b) { return a < b ? a : b; }
FUNCTION int pieces(int size, int piece) { return (size + piece - 1) / piece; }
// Comparisons and casts take multiples of 64 elements, for which every tile has room.
FUNCTION int whole_vectors(int count) { return pieces(count, 64) * 64; }
FUNCTION int steps_of(const Walk& walk) { return walk.folds * pieces(walk.terms, walk.tile_terms); }
FUNCTION int bands_of(const Walk& walk) {
  return pieces(walk.rows, walk.tile_rows * walk.sharing_cores);
}

FUNCTION Share share_of(const Walk& walk, int number, int shares, int member) {
  const i64 units = walk.outers * pieces(walk.lanes, walk.tile_lanes) * bands_of(walk) / walk.unit;
  const int begin = (int)(units * (number % shares) / shares) * walk.unit;
  const int end = (int)(units * (number % shares + 1) / shares) * walk.unit;
  const Share share = {begin, (end - begin) * steps_of(walk), member};
  return share;
}

FUNCTION Item item_at(const Walk& walk, const Share& share, int number) {
  Item t = {};
  if (number < 0 || number >= share.items) return t;
  const int steps = steps_of(walk), step = number % steps, runs = steps / walk.folds;
  const int tile = share.first_tile + number / steps, band = tile % bands_of(walk);
  const int strip = tile / bands_of(walk), strips = pieces(walk.lanes, walk.tile_lanes);
  t.outer = strip / strips;
  t.lane = strip % strips * walk.tile_lanes;
  t.lanes = smaller(walk.tile_lanes, walk.lanes - t.lane);
  t.row = (band * walk.sharing_cores + share.member) * walk.tile_rows;
  t.rows = smaller(walk.tile_rows, walk.rows - t.row);
  t.step = step;
  t.fold = step / runs;
  t.term = step % runs * walk.tile_terms;
  t.terms = smaller(walk.tile_terms, walk.terms - t.term);
  t.slot = walk.keeps_weights ? step : 0;
  t.exists = t.rows > 0;
  t.first = step == 0;
  t.last = t.exists && step == steps - 1;
  t.fresh = t.exists && (!walk.keeps_weights || number < steps || band == 0);
  return t;
}

// Rows that turn out to be evenly spaced in main memory become one strided copy.
struct RowCopies {
  bool is_store;
  Tile tile;
  int bytes, pitch;  // Of a row, and from one row of the tile to the next.
  int first, rows;
  GLOBAL char* start;
  i64 stride;
};

FUNCTION void flush(RowCopies& run) {
  if (run.rows == 0) return;
  const Tile tile = advance(run.tile, run.first * run.pitch / 4);
  if (run.is_store) {
    copy_out(run.start, run.stride, tile, run.pitch, run.bytes, run.rows);
  } else {
    copy_in(tile, run.pitch, run.start, run.stride, run.bytes, run.rows);
  }
  run.rows = 0;
}

FUNCTION void add_row(RowCopies& run, int row, GLOBAL const void* place) {
  GLOBAL char* const address = (GLOBAL char*)place;
  if (run.rows == 1) run.stride = address - run.start;
  if (row != run.first + run.rows || address - run.start != run.rows * run.stride) flush(run);
  if (run.rows++ > 0) return;
  run.first = row;
  run.start = address;
}

// Each task has a record of its first failed check.
FUNCTION void report(GLOBAL char* records, int check, i64 value, i64 lowest, i64 extent,
                     i64 position) {
  GLOBAL i64* record = (GLOBAL i64*)records + 8 * TASK;
  if (record[0] != 0) return;
  record[0] = check;
  record[1] = value;
  record[2] = lowest;
  record[3] = extent;
  record[4] = position;
  publish(record);
}
