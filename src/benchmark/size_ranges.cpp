#include "benchmark/size_ranges.h"

#include <algorithm>
#include <charconv>
#include <random>
#include <set>

#include "base/error.h"
#include "benchmark/bench_requests.h"
#include "model/feeds.h"

namespace tw {
namespace {

constexpr int64_t kLargestRangedSize = int64_t{1} << 30;

/// 0 unless all of `text` is a number.
int64_t range_end(std::string_view text) {
  int64_t value = 0;
  const char* const last = text.data() + text.size();
  return std::from_chars(text.data(), last, value).ptr == last ? value : 0;
}

/// One size of one input, while its range is worked out.
struct InputAxis {
  bool is_leading = false;
  int64_t declared = -1;
  int64_t given = -1;
  Expr symbol;  ///< Undefined if the model cannot be compiled with open sizes.
  SizeRange range;
};

/// For each input, the axes that the model or else the given tensor has.
std::vector<std::vector<InputAxis>> axes_of_inputs(EntryPoint& entry,
                                                   std::span<const Tensor> given) {
  std::vector<std::vector<InputAxis>> inputs(entry.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DeclaredTensor& input = entry.inputs()[i];
    if (!given.empty()) check_shape(input, given[i].dims());
    const Dims dims = input.dims.value_or(Dims(given.empty() ? 0 : given[i].rank(), -1));
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      inputs[i].push_back({.is_leading = axis == 0,
                           .declared = dims[axis],
                           .given = given.empty() ? -1 : given[i].dims()[axis]});
    }
  }
  if (const std::shared_ptr<const Variant> variant = entry.prepare()) {
    for (size_t i = 0; i < variant->order().size(); ++i) {
      const Shape& shape = variant->graph().type(variant->graph().inputs()[i]).shape;
      std::vector<InputAxis>& axes = inputs[variant->order()[i]];
      for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis].symbol = shape.at(axis);
    }
  }
  return inputs;
}

/// Gives the axes of the input `name` the ranges of `shape`. Adds those that get one to `stated`.
void state_ranges(const std::string& name, const RangedShape& shape, bool batch_is_given,
                  std::span<InputAxis> axes, std::vector<InputAxis>& stated) {
  for (size_t i = 0; i < axes.size(); ++i) {
    const SizeRange range = shape.at(i);
    if (!range.is_given() || (i == 0 && batch_is_given && !range.varies())) continue;
    if (const int64_t fixed = axes[i].declared; fixed >= 0 && range != SizeRange{fixed, fixed}) {
      throw UserError(cat("axis ", i, " of ", quote(name), " cannot be ", range,
                          ", as the model fixes it at ", fixed),
                      "give sizes only where the model leaves them open");
    }
    axes[i].range = range;
    stated.push_back(axes[i]);
  }
}

/// The range of an axis that no shape speaks of. `most_rows` is that of the given tensors.
SizeRange implied_range(const InputAxis& axis, std::span<const InputAxis> stated, SizeRange batch,
                        int64_t most_rows) {
  if (axis.declared >= 0) return {axis.declared, axis.declared};
  for (const InputAxis& other : stated) {
    if (axis.symbol.defined() && axis.symbol == other.symbol && axis.given == other.given)
      return other.range;
  }
  if (axis.is_leading && batch.is_given() && axis.given == most_rows) return batch;
  const int64_t size = axis.is_leading && axis.given < 0 ? 1 : axis.given;
  return {size, size};
}

}  // namespace

void append(std::string& out, const SizeRange& range) {
  out += range.varies() ? cat(range.least, "..", range.most) : cat(range.least);
}

SizeRange parse_size_range(std::string_view subject, std::string_view text) {
  if (const size_t dots = text.find(".."); dots != std::string_view::npos) {
    const SizeRange range{range_end(text.substr(0, dots)), range_end(text.substr(dots + 2))};
    if (range.least >= 1 && range.varies() && range.most <= kLargestRangedSize) return range;
  }
  throw UserError(
      cat(subject, " cannot be ", quote(text)),
      cat("write a range as in 6..96: two rising whole numbers from 1 to ", kLargestRangedSize));
}

Dims constant_sizes(const RangedShape& shape) {
  Dims dims;
  for (const SizeRange& range : shape)
    dims.push_back(dims.empty() || range.varies() ? -1 : range.least);
  return dims;
}

std::vector<RangedShape> resolve_ranges(EntryPoint& entry, const TrafficRanges& ranges,
                                        std::span<const Tensor> given) {
  const std::vector<DeclaredTensor>& declared = entry.inputs();
  std::vector<std::vector<InputAxis>> inputs = axes_of_inputs(entry, given);
  std::vector<InputAxis> stated;
  for (const auto& [name, shape] : ranges.shapes) {
    const DeclaredTensor* const input = find_declared(declared, name);
    if (input == nullptr)
      throw UserError(cat("a range is given for ", quote(name), ", but no data"), "give both");
    state_ranges(name, shape, ranges.batch.is_given(), inputs[input - declared.data()], stated);
  }
  int64_t most_rows = -1;
  for (const std::vector<InputAxis>& axes : inputs) {
    if (!axes.empty() && axes[0].declared < 0) most_rows = std::max(most_rows, axes[0].given);
  }

  std::vector<RangedShape> shapes(inputs.size());
  std::vector<DeclaredTensor> smallest = declared;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const InputAxis& axis : inputs[i]) {
      shapes[i].push_back(axis.range.is_given()
                              ? axis.range
                              : implied_range(axis, stated, ranges.batch, most_rows));
    }
    if (declared[i].dims)
      std::ranges::transform(shapes[i], smallest[i].dims.value().begin(), &SizeRange::least);
  }
  if (given.empty()) require_known_shapes(smallest);
  return shapes;
}

std::vector<std::vector<Dims>> draw_shapes(std::span<const RangedShape> shapes, size_t count) {
  std::vector<SizeRange> ranges;
  double combinations = 1;
  for (const RangedShape& shape : shapes) {
    for (const SizeRange& range : shape) {
      if (std::ranges::count(ranges, range) > 0) continue;
      ranges.push_back(range);
      combinations *= static_cast<double>(range.most - range.least + 1);
    }
  }
  if (combinations < static_cast<double>(count)) count = static_cast<size_t>(combinations);

  std::mt19937_64 random(kBenchSeed);
  std::set<Dims> drawn;
  std::vector<std::vector<Dims>> requests;
  while (requests.size() < count) {
    Dims values;
    for (const auto& [least, most] : ranges) {
      const uint64_t bits = requests.empty() ? 0 : random();
      values.push_back(least + static_cast<int64_t>(bits % (most - least + 1)));
    }
    if (!drawn.insert(values).second) continue;
    std::vector<Dims>& request = requests.emplace_back();
    for (const RangedShape& shape : shapes) {
      Dims& dims = request.emplace_back();
      for (const SizeRange& range : shape)
        dims.push_back(values[std::ranges::find(ranges, range) - ranges.begin()]);
    }
  }
  return requests;
}

}  // namespace tw
