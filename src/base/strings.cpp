#include "base/strings.h"

#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace tw {
namespace {

using StringLength = uint64_t;

}  // namespace

Tensor string_tensor(Dims dims, std::span<const std::string_view> texts) {
  TW_ASSERT(element_count(dims) == std::ssize(texts));
  // One block: the handles, then each text behind its length.
  const size_t handle_bytes = texts.size() * sizeof(std::byte*);
  size_t bytes = handle_bytes;
  for (const std::string_view text : texts) bytes += sizeof(StringLength) + text.size();
  const std::shared_ptr<std::byte> block = allocate_bytes(static_cast<int64_t>(bytes));

  auto* handle = reinterpret_cast<const std::byte**>(block.get());
  std::byte* record = block.get() + handle_bytes;
  for (const std::string_view text : texts) {
    *handle++ = text.empty() ? nullptr : record;
    if (text.empty()) continue;
    const StringLength length = text.size();
    std::memcpy(record, &length, sizeof length);
    std::memcpy(record + sizeof length, text.data(), length);
    record += sizeof length + length;
  }
  if (TextArena* const arena = TextArena::current()) arena->keep(block);
  return Tensor::borrow(DType::String, std::move(dims), block.get(), block);
}

Tensor string_tensor(Dims dims, std::span<const std::string> texts) {
  return string_tensor(std::move(dims), std::vector<std::string_view>(texts.begin(), texts.end()));
}

std::string_view string_at(const Tensor& tensor, int64_t position) {
  TW_ASSERT(tensor.dtype() == DType::String);
  const auto* record = std::bit_cast<const char*>(tensor.at(position).as_int());
  if (record == nullptr) return {};
  StringLength length = 0;
  std::memcpy(&length, record, sizeof length);
  return {record + sizeof length, length};
}

Tensor own_strings(const Tensor& tensor) {
  std::vector<std::string_view> texts(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) texts[i] = string_at(tensor, i);
  return string_tensor(tensor.dims(), texts);
}

}  // namespace tw
