#include "library/texts.h"

#include <utility>

#include "base/strings.h"

namespace tw::library {

void TextWriter::add(std::string_view text) {
  bytes_ += text;
  ends_.push_back(bytes_.size());
}

void TextWriter::finish(Tensor& output, std::span<const int64_t> dims) {
  std::vector<std::string_view> texts;
  texts.reserve(ends_.size());
  for (size_t begin = 0; const size_t end : ends_)
    texts.push_back(std::string_view(bytes_).substr(0, end).substr(std::exchange(begin, end)));
  output = string_tensor({dims.begin(), dims.end()}, texts);
}

}  // namespace tw::library
