// Gives the same bytes to every reader of tensors. What one accepts must survive being saved.

#include "base/error.h"
#include "base/function_ref.h"
#include "io/csv.h"
#include "io/encoding.h"
#include "io/json.h"
#include "io/literals.h"
#include "io/npy.h"
#include "io/wrong_file.h"

namespace tw {
namespace {

using Tensors = std::vector<NamedTensor>;

void check_reader(FunctionRef<Tensors()> read) {
  Tensors tensors;
  std::string saved;
  try {
    tensors = read();
    saved = format_npz(tensors);
  } catch (const UserError&) {
    return;
  }
  const Tensors again = read_npz({"saved", saved, nullptr});
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].name.starts_with("__MACOSX/")) return;
    TW_ASSERT(tensors[i].tensor.dims() == again.at(i).tensor.dims());
    for (int64_t at = 0; tensors[i].tensor.dtype() != DType::String && at < again[i].tensor.size();
         ++at) {
      TW_ASSERT(format_element(tensors[i].tensor, at) == format_element(again[i].tensor, at));
    }
  }
}

void fuzz_readers(std::string_view bytes) {
  static const std::vector<TensorHint> hints = {
      {"x", DType::F32, Dims{-1, 2}},    {"id", DType::I64, Dims{-1}},
      {"s", DType::String, Dims{-1, 1}}, {"t", DType::U8, Dims{-1, -1, 2}},
      {"b", DType::Bool, Dims{}},        {"u", std::nullopt, std::nullopt},
  };
  const MappedFile file{"fuzz", bytes, nullptr};
  const std::string text = decode_text(bytes);
  check_reader([&] { return read_npz(file); });
  check_reader([&] {
    refuse_stand_ins(file);
    return Tensors{{"x", read_npy(file)}};
  });
  for (const size_t count : {size_t{1}, hints.size()}) {
    const auto some = std::span(hints).first(count);
    check_reader([&] { return read_json(text, file.path, some); });
    check_reader([&] { return read_csv(text, file.path, some, [](const std::string&) {}); });
  }
}

}  // namespace
}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::fuzz_readers({reinterpret_cast<const char*>(data), size});
  return 0;
}
