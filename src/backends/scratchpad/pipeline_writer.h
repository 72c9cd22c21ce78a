#pragma once

#include <map>

#include "backends/scratchpad/core_writer.h"
#include "backends/scratchpad/dialect.h"

namespace tw::scratchpad {

/// Rows on the chip start at multiples of this many elements, which suits every vendor's vectors.
inline constexpr int64_t kPitchUnit = 32;

/// Tiles have room for a multiple of this many floats, as comparisons and casts need.
inline constexpr int64_t kTileUnit = 64;

/// The floats that so many elements take on the chip, where a condition is a float.
[[nodiscard]] inline int64_t floats_in(int64_t elements, DType dtype) {
  return dtype == DType::Bool ? elements : elements * byte_size(dtype) / 4;
}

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
    floats = round_up(floats, kTileUnit);
    return {region, std::exchange(used, used + floats), floats};
  }

  /// Memory for a temporary. It reuses a place of the same size that was given back.
  Place borrow(int64_t floats) {
    floats = round_up(floats, kTileUnit);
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
  /// The same as an instruction takes it.
  [[nodiscard]] static std::string viewed(const std::string& tile, DType dtype) {
    if (dtype == DType::F32 || dtype == DType::Bool) return tile;
    return cat("view<", dtype == DType::F16 ? "half" : stored_type(dtype), ">(", tile, ')');
  }
  [[nodiscard]] std::string element(Place place, DType dtype, const std::string& index) const {
    const std::string type =
        stored_type(dtype == DType::Bool ? DType::F32 : CoreWriter::carrier_of(dtype));
    const std::string text = cat("elements<", type, ">(", at(place), ")[", index, ']');
    return dtype == DType::Bool ? cat('(', text, " != 0.0f)") : text;
  }
  void set_element(Place place, DType dtype, const std::string& index, const std::string& value) {
    const bool is_condition = dtype == DType::Bool;
    compute.line(element(place, is_condition ? DType::F32 : dtype, index), " = ", value,
                 is_condition ? " ? 1.0f : 0.0f;" : ";");
  }

  const Dialect& dialect;
  const bool scalars_only;
  CoreWriter stage, load, compute, store;
  Footprint footprint;
  int scalar_loops = 0;

 private:
  std::multimap<int64_t, int64_t> returned_;
};

}  // namespace tw::scratchpad
