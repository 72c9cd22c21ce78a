// A box is the number of its parts, and for each: its length in bytes, DType, rank, sizes and
// elements. Those numbers are I64. A string element is its length and its text.

#include "library/boxes.h"

#include <algorithm>
#include <cstring>

#include "library/ragged.h"
#include "library/texts.h"

namespace tw::library {
namespace {

void put_box_number(std::string& box, int64_t number) {
  box.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put_box_part(std::string& box, const Tensor& tensor, int64_t axis, int64_t first,
                  int64_t end) {
  const size_t start = box.size();
  put_box_number(box, 0);
  put_box_number(box, static_cast<int64_t>(tensor.dtype()));
  put_box_number(box, tensor.rank());
  for (int k = 0; k < tensor.rank(); ++k)
    put_box_number(box, k == axis ? end - first : tensor.dims()[k]);
  const AroundAxis around(tensor, axis);
  const int64_t run = (end - first) * around.inner;
  const int64_t unit = byte_size(tensor.dtype());
  for (int64_t outer = 0; run > 0 && outer < around.outer; ++outer) {
    const int64_t from = (outer * around.length + first) * around.inner;
    if (tensor.dtype() != DType::String) {
      box.append(reinterpret_cast<const char*>(tensor.data()) + from * unit, run * unit);
      continue;
    }
    for (int64_t k = from; k < from + run; ++k) {
      const std::string_view text = Texts(tensor)[k];
      put_box_number(box, std::ssize(text));
      box += text;
    }
  }
  const size_t length = box.size() - start - sizeof(int64_t);
  std::memcpy(&box[start], &length, sizeof length);
}

/// Takes a box apart from the front.
class BoxReader {
 public:
  explicit BoxReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view bytes(int64_t count) {
    TW_ASSERT(count >= 0 && count <= std::ssize(rest_), "a box is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  int64_t number() {
    int64_t value = 0;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
};

/// Moves on to the elements of a part, and gives its sizes.
Dims open_box_part(BoxReader& box, int64_t position, const LibraryCall& call) {
  const auto refuse = [&](const std::string& fault) {
    throw UserError(cat("item ", position, ' ', fault), "give all the items one type and rank");
  };
  if (box.number() != call.ints[0]) refuse("has another number of ragged axes than is asked for");
  for (int64_t skipped = 0; skipped < call.ints[1]; ++skipped) (void)box.bytes(box.number());
  (void)box.number();
  const auto dtype = static_cast<DType>(box.number());
  const auto wanted = static_cast<DType>(call.ints[3]);
  if (dtype != wanted) refuse(cat("is of type ", dtype, ", and must be ", wanted));
  Dims dims(box.number());
  for (int64_t& size : dims) size = box.number();
  return dims;
}

}  // namespace

void box_slices(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const int64_t axis = call.ints[0];
  std::vector<CheckedSplits> splits;
  for (size_t k = 0; k < inputs.size(); k += 2)
    splits.emplace_back(inputs[k + 1], inputs[k].dims()[axis]);
  TextWriter writer;
  std::string box;
  for (int64_t row = 0; row < splits[0].rows(); ++row) {
    box.clear();
    put_box_number(box, std::ssize(splits));
    for (size_t k = 0; k < splits.size(); ++k)
      put_box_part(box, inputs[2 * k], axis, splits[k][row], splits[k][row + 1]);
    writer.add(box);
  }
  writer.finish(outputs[0], std::array{splits[0].rows()});
}

void unbox(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const int64_t axis = call.ints[2];
  const auto dtype = static_cast<DType>(call.ints[3]);
  Dims dims(call.ints.begin() + 4, call.ints.end());
  std::vector<BoxReader> boxes;
  std::vector<int64_t> lengths;
  int64_t total = 0;
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    const std::string_view bytes = Texts(inputs[0])[k];
    if (bytes.empty())
      throw UserError(cat("item ", k, " was never written"), "write every item of the list");
    const Dims found = open_box_part(boxes.emplace_back(bytes), k, call);
    dims[axis] = call.ints[4 + axis];
    const auto fits = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
    if (!std::ranges::equal(found, dims, fits)) {
      throw UserError(cat("item ", k, " has the shape ", found, ", which does not fit ", dims),
                      "check the shapes of the inputs");
    }
    dims = found;
    total += lengths.emplace_back(found[axis]);
  }
  for (int64_t& size : dims) size = std::max<int64_t>(size, 0);
  dims[axis] = total;
  outputs[0].reset(dtype, dims);
  write_vector(outputs[1], DType::I64, lengths);

  const AroundAxis around(outputs[0], axis);
  TextWriter writer;
  char* next = outputs[0].as<char>().data();
  for (int64_t outer = 0; outputs[0].size() > 0 && outer < around.outer; ++outer) {
    for (size_t k = 0; k < boxes.size(); ++k) {
      const int64_t run = lengths[k] * around.inner;
      if (dtype != DType::String) {
        next = std::ranges::copy(boxes[k].bytes(run * byte_size(dtype)), next).out;
        continue;
      }
      for (int64_t n = 0; n < run; ++n) writer.add(boxes[k].bytes(boxes[k].number()));
    }
  }
  if (dtype == DType::String) writer.finish(outputs[0], dims);
}

}  // namespace tw::library
