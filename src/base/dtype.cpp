#include "base/dtype.h"

#include <array>

namespace tw {
namespace {

struct Description {
  std::string_view name;
  int bytes;
};

constexpr auto kTypes = std::to_array<Description>({
    {"bool", 1},
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"string", 8},
    {"index", 8},
});

}  // namespace

int byte_size(DType dtype) { return kTypes[static_cast<size_t>(dtype)].bytes; }

std::string_view name_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

void append(std::string& out, DType dtype) { out += name_of(dtype); }

}  // namespace tw
