#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "benchmark/benchmark.h"
#include "definitions.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

/// A number, or a range as text.
using Size = std::variant<int64_t, std::string>;

RangedShape to_ranged_shape(const std::string& name, const std::vector<Size>& sizes) {
  RangedShape shape;
  for (const Size& size : sizes) {
    if (const auto* number = std::get_if<int64_t>(&size)) {
      shape.push_back({*number, *number});
    } else {
      shape.push_back(parse_size_range("a size of " + quote(name), std::get<std::string>(size)));
    }
  }
  return shape;
}

nb::str bench(const nb::bytes& path, const nb::dict& checked, nb::handle inputs,
              const std::variant<std::vector<int64_t>, std::string>& batches,
              const std::map<std::string, std::vector<Size>>& ranged_shapes,
              std::optional<int64_t> decode, std::optional<int64_t> prompt, int streams) {
  const std::string file = to_path(path);
  const ModelOptions options = to_options(checked);
  BenchOptions traffic{
      .sweep = {.streams = streams, .notice = options.notice}, .decode = decode, .prompt = prompt};
  if (const auto* range = std::get_if<std::string>(&batches)) {
    traffic.batch_range = parse_size_range("batch", *range);
  } else {
    traffic.sweep.batches = std::get<std::vector<int64_t>>(batches);
  }
  for (const auto& [name, sizes] : ranged_shapes)
    traffic.ranged_shapes.emplace(name, to_ranged_shape(name, sizes));
  const std::vector<NamedTensor> rows = to_tensors(inputs);
  std::string json;
  {
    const Unlocked unlocked;
    json = benchmark_as_json(benchmark(file, options, traffic, [&](const Model&) { return rows; }));
  }
  return to_text(json);
}

}  // namespace

void define_bench(nb::module_& module) {
  using namespace nb::literals;
  module.def("bench", bench, "path"_a, "options"_a, "inputs"_a, "batches"_a, "ranged_shapes"_a,
             "decode"_a.none(), "prompt"_a.none(), "streams"_a);
}

}  // namespace tw::python
