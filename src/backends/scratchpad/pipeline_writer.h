#pragma once

#include <map>

#include "backends/scratchpad/dialect.h"
#include "backends/source/scalar_writer.h"

namespace tw::scratchpad {

/// Rows on the chip start at multiples of this many elements, which suits every vendor's vectors.
inline constexpr int64_t kPitchUnit = 32;

/// A range of floats in a core's local memory.
struct Place {
  enum class Region : uint8_t { In, Out, Work };
  Region region = Region::Work;
  int64_t offset = 0;
  int64_t floats = 0;
};

/// The text of each stage of a pipeline, and the memory that they share.
class PipelineWriter {
 public:
  /// With `scalars_only`, no operand is copied to the chip.
  PipelineWriter(const Dialect& dialect, const ScalarContext& context, bool scalars_only)
      : dialect(dialect),
        scalars_only(scalars_only),
        stage(context),
        load(context),
        compute(context),
        store(context) {}

  /// Memory that is never reused.
  Place reserve(Place::Region region, int64_t floats) {
    int64_t& used = region == Place::Region::In    ? footprint.in
                    : region == Place::Region::Out ? footprint.out
                                                   : footprint.work;
    floats = round_up(floats, kPitchUnit);
    return {region, std::exchange(used, used + floats), floats};
  }

  /// Memory for a temporary. It reuses a place of the same size that was given back.
  Place borrow(int64_t floats) {
    const auto found = returned_.find(floats);
    if (found == returned_.end()) return reserve(Place::Region::Work, floats);
    return {Place::Region::Work, returned_.extract(found).mapped(), floats};
  }
  void give_back(Place place) { returned_.emplace(place.floats, place.offset); }

  /// In C: the tile at a place, or `further` floats into it.
  [[nodiscard]] std::string at(Place place, const std::string& further = "") const {
    const std::string name = std::array{"in", "out", "work"}[static_cast<int>(place.region)];
    if (place.offset == 0) return further.empty() ? name : dialect.at(name, further);
    return dialect.at(name, cat(place.offset, further.empty() ? "" : " + ", further));
  }
  [[nodiscard]] std::string element(Place place, DType dtype, const std::string& index) const {
    return cat("elements<", stored_type(dtype), ">(", at(place), ")[", index, ']');
  }

  const Dialect& dialect;
  const bool scalars_only;
  ScalarWriter stage, load, compute, store;
  Footprint footprint;
  int scalar_loops = 0;

 private:
  std::multimap<int64_t, int64_t> returned_;
};

}  // namespace tw::scratchpad
