// What the parts of the emulation share.
#pragma once

#include <cstdio>
#include <vector>

#include "machine.h"

namespace sim {

/// Memory remembers its last uses in cells of this size.
constexpr int64_t kCellBytes = 32;

/// On a core's own memory: a pipe, and the number of its operation. On others: a core, and the
/// number of barriers that it had passed.
struct Use {
  uint32_t when;
  int32_t who;
};

enum UseKind { kWrite, kComputingRead, kCopyingRead, kUseKinds };

struct Array {
  Space space;
  char* start;
  int64_t bytes;
  Use* cells[kUseKinds];
  uint32_t last_uses[kPipes];  ///< Of any cell, on a core's own memory.
};

/// The on-chip arrays of a core or a cluster.
struct Arrays {
  std::vector<Array> all;
  void clear();
};

struct Core {
  Task task{};
  int name = 0;  ///< Differs between the cores of a launch, and is never zero.
  Event pipes[kPipes]{};
  double busy_ns[kPipes]{};
  Arrays own;
  Arrays* cluster = nullptr;  ///< None in a Block task.
  size_t shared_declared = 0;
  uint32_t cluster_epoch = 0;
  uint32_t card_epoch = 0;
  std::vector<uintptr_t> dirty_lines;  ///< Of its scalar stores to main memory.
};

/// What the running launch has done.
struct Totals {
  const char* kernel = nullptr;
  int64_t main_bytes[2] = {};  ///< Read, and written.
  /// Loads and stores of scalar code, elements of vector instructions, and multiply-adds.
  int64_t scalar_work = 0, vector_work = 0, matrix_work = 0;
  struct Span {
    double start_ns, end_ns;
  };
  std::vector<Span> spans[kPipes];  ///< Of task 0.
};

extern Core* running;
extern Totals totals;

/// Fails unless these bytes lie in one allocation on the card.
void require_on_card(const void* start, int64_t bytes);

}  // namespace sim
