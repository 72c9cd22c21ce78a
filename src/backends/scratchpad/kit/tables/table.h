// The form of a vendor's table. The printer emits only what the table gives an architecture, and
// the simulator runs nothing else.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace intrinsics {

/// What an instruction does with a NaN operand.
enum Nan {
  kMoves,       ///< It does no arithmetic on floats.
  kIeee,        ///< The result is NaN, and a comparison is false.
  kKeepsFirst,  ///< The result is the first operand, so a NaN in the second is lost.
  kUnstated,    ///< No source says. The printer gives it none, and the simulator loses it.
};

/// Lists are words, with spaces between them.
struct Row {
  std::string_view names;
  std::string_view types;  ///< As in `f32`, or `f16>f32` where the result's differs. May be empty.
  int alignment;           ///< In bytes, of on-chip addresses and lengths.
  std::string_view architectures;
  Nan nan;
  std::string_view source;
};

/// The bytes that a kernel may use on a core. Zero leaves that to the chip's description.
struct Architecture {
  std::string_view name;
  int64_t local_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t operand_bytes = 0;  ///< For each factor, inside the matrix unit.
  int64_t accumulator_bytes = 0;
};

constexpr bool has_word(std::string_view list, std::string_view word) {
  while (!list.empty()) {
    const size_t length = std::min(list.find(' '), list.size());
    if (list.substr(0, length) == word) return true;
    list.remove_prefix(std::min(length + 1, list.size()));
  }
  return false;
}

struct Table {
  std::initializer_list<Architecture> architectures;  ///< The oldest comes first.
  std::initializer_list<Row> rows;

  /// Null if the architecture lacks it. An empty `type` stands for any.
  [[nodiscard]] const Row* find(std::string_view architecture, std::string_view name,
                                std::string_view type) const {
    for (const Row& row : rows) {
      if (has_word(row.names, name) && has_word(row.architectures, architecture) &&
          (type.empty() || has_word(row.types, type)))
        return &row;
    }
    return nullptr;
  }

  /// The architecture of that name, or else the newest that is numbered below it, or the oldest.
  [[nodiscard]] const Architecture& nearest(std::string_view name) const {
    const Architecture* found = architectures.begin();
    for (const Architecture& architecture : architectures) {
      if (architecture.name <= name) found = &architecture;
    }
    return *found;
  }
};

}  // namespace intrinsics
