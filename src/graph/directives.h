#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/source_place.h"

namespace tw {

/// The kinds of machine that a schedule can be written for.
enum class ScheduleTarget : uint8_t { Cpu, Gpu, Scratchpad };
inline constexpr std::array<std::string_view, 3> kScheduleTargetNames = {"cpu", "gpu",
                                                                         "scratchpad"};

/// One step of a schedule that a user wrote. It names loops by number: at first one for each of
/// the node's variables, and then those that each Split and Fuse makes, in order.
struct Directive {
  enum class Kind : uint8_t {
    Split,  ///< Makes an outer loop, and an inner one of `factor` iterations.
    Fuse,
    Reorder,
    Unroll,
    Vectorize,
    BindWorkers,   ///< Threads of a CPU, blocks of a GPU, or cores of an accelerator.
    BindThreads,   ///< Of one block.
    StageOperand,  ///< At the start of each iteration of its one loop.
    StageResult,
  };

  Kind kind = Kind::Split;
  std::vector<int> loops;
  int64_t factor = 0;
  /// For StageOperand: the variables that each read of the operand depends on, as masks. They
  /// identify the operand even after passes have renamed, folded or inlined the node's inputs.
  std::vector<uint64_t> reads;
  SourcePlace place;

  bool operator==(const Directive&) const = default;
};
/// The words for the kinds in a graph's text form.
inline constexpr std::array<std::string_view, 9> kDirectiveNames = {
    "split",        "fuse",         "reorder",       "unroll",      "vectorize",
    "bind_workers", "bind_threads", "stage_operand", "stage_result"};

inline constexpr int64_t kLargestSplitFactor = int64_t{1} << 20;

struct UserSchedule {
  ScheduleTarget target = ScheduleTarget::Cpu;
  std::vector<std::string> loop_names;
  std::vector<Directive> steps;
  SourcePlace place;

  bool operator==(const UserSchedule&) const = default;
};

/// How a user wants one Compute node run: at most one schedule for each target.
struct Directives {
  std::vector<UserSchedule> schedules;

  bool operator==(const Directives&) const = default;
};

/// Whether every step names loops that exist at that point, for a node of so many variables.
[[nodiscard]] bool is_well_formed(const UserSchedule& schedule, size_t variables);

/// Writes the text form: `schedule cpu ['i', 'o', 'l'] PLACE {split [0] 8 [] PLACE}`.
void append(std::string& out, const UserSchedule& schedule);

}  // namespace tw
