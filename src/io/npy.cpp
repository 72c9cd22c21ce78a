#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/strings.h"
#include "io/encoding.h"
#include "io/zip.h"

namespace tw {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyType {
  std::string_view code;
  DType dtype;
};

constexpr NpyType kNpyTypes[] = {
    {"b1", DType::Bool}, {"i1", DType::I8},    {"u1", DType::U8},  {"i2", DType::I16},
    {"u2", DType::U16},  {"i4", DType::I32},   {"u4", DType::U32}, {"i8", DType::I64},
    {"u8", DType::U64},  {"f2", DType::F16},   {"f4", DType::F32}, {"f8", DType::F64},
    {"c8", DType::C64},  {"c16", DType::C128},
};

struct NpyLayout {
  DType dtype = DType::F32;
  int64_t item_bytes = 0;
  int64_t word_bytes = 1;  ///< The unit that byte order applies to.
  bool big_endian = false;
  bool column_major = false;
  Dims dims;
};

/// Reads one array. `subject` is how errors name it.
class NpyReader {
 public:
  NpyReader(std::string_view bytes, std::string subject)
      : rest_(bytes), subject_(std::move(subject)) {}

  Tensor read(const std::shared_ptr<const void>& owner) {
    const std::string_view header = take_header();
    read_type(value_after(header, "descr"));
    layout_.column_major = value_after(header, "fortran_order").starts_with("True");
    read_shape(value_after(header, "shape"));

    const int64_t count = element_count(layout_.dims);
    if (count > std::ssize(rest_) / layout_.item_bytes) {
      throw UserError(cat(subject_, " is cut short: ", rest_.size(), " bytes do not hold ",
                          layout_.dtype, layout_.dims),
                      "save or copy it again");
    }
    if (layout_.dtype == DType::String) return read_strings(count);
    const bool aligned = reinterpret_cast<uintptr_t>(rest_.data()) % layout_.word_bytes == 0;
    if (aligned && !needs_reordering() && layout_.dtype != DType::Bool) {
      return Tensor::borrow(layout_.dtype, layout_.dims, rest_.data(), owner);
    }
    Tensor tensor(layout_.dtype, layout_.dims);
    copy_in_order(count, reinterpret_cast<char*>(tensor.data()));
    if (layout_.dtype == DType::Bool) {
      for (uint8_t& flag : tensor.as<uint8_t>()) flag = flag != 0 ? 1 : 0;
    }
    return tensor;
  }

 private:
  [[noreturn]] void fail_header() const {
    throw UserError(cat(subject_, " is not a NumPy array, or its header is damaged or cut short"),
                    "save it again with numpy.save or numpy.savez");
  }

  std::string_view take(size_t count) {
    if (count > rest_.size()) fail_header();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_header() {
    if (take(kNpyMagic.size()) != kNpyMagic) fail_header();
    const char version = take(2)[0];
    if (version < 1 || version > 3) fail_header();
    const std::string_view length_field = take(version == 1 ? 2 : 4);
    uint32_t length = 0;
    std::memcpy(&length, length_field.data(), length_field.size());
    return take(length);
  }

  /// The header is a Python dictionary. Returns its text from the value of `key` on.
  [[nodiscard]] std::string_view value_after(std::string_view header, std::string_view key) const {
    const size_t colon = header.find(':', header.find(key));
    if (colon == std::string_view::npos) fail_header();
    return trimmed(header.substr(colon + 1));
  }

  void read_type(std::string_view text) {
    if (text.starts_with('[')) {
      throw UserError(cat(subject_, " is a structured array"),
                      "save each field as an array of its own, with numpy.savez");
    }
    const size_t end = text.find_first_of("'\"", 1);
    if (end == std::string_view::npos || end < 3) fail_header();
    layout_.big_endian = text[1] == '>';
    const std::string_view code = text.substr(2, end - 2);

    if (const auto* known = std::ranges::find(kNpyTypes, code, &NpyType::code);
        known != std::end(kNpyTypes)) {
      layout_.dtype = known->dtype;
      layout_.item_bytes = byte_size(known->dtype);
      layout_.word_bytes = code[0] == 'c' ? layout_.item_bytes / 2 : layout_.item_bytes;
    } else if (code[0] == 'S' || code[0] == 'U') {
      int letters = 0;
      std::from_chars(code.data() + 1, code.data() + code.size(), letters);
      if (letters <= 0) fail_header();
      layout_.dtype = DType::String;
      layout_.word_bytes = code[0] == 'U' ? 4 : 1;
      layout_.item_bytes = letters * layout_.word_bytes;
    } else if (code[0] == 'O') {
      throw UserError(cat(subject_, " holds pickled Python objects"),
                      "convert it before saving, with astype(str) or astype(numpy.float32)");
    } else {
      throw UserError(cat(subject_, " has the NumPy type ", quote(code), ", which no model takes"),
                      "convert it before saving, as with astype(numpy.float32)");
    }
  }

  void read_shape(std::string_view text) {
    if (!text.starts_with('(')) fail_header();
    for (text = trimmed(text.substr(1)); !text.starts_with(')');) {
      int64_t size = -1;
      const char* const end = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
      if (size < 0) fail_header();
      if (layout_.dims.size() == kMaxRank) {
        throw UserError(cat(subject_, " has more axes than the limit of ", kMaxRank),
                        "check how it was saved");
      }
      layout_.dims.push_back(size);
      // Python 2 wrote sizes as `3L`.
      text.remove_prefix(std::min(text.size(), text.find_first_not_of("L, ", end - text.data())));
    }
  }

  [[nodiscard]] bool needs_reordering() const { return layout_.column_major || layout_.big_endian; }

  /// Copies the elements to `out`, row-major and little-endian.
  void copy_in_order(int64_t count, char* out) const {
    const int64_t item = layout_.item_bytes;
    if (layout_.column_major) {
      for (int64_t source = 0; source < count; ++source) {
        int64_t target = 0;
        int64_t rest = source;
        for (const int64_t size : layout_.dims) {
          target = target * size + rest % size;
          rest /= size;
        }
        std::copy_n(rest_.data() + source * item, item, out + target * item);
      }
    } else {
      std::copy_n(rest_.data(), count * item, out);
    }
    if (!layout_.big_endian) return;
    for (int64_t word = 0; word < count * item; word += layout_.word_bytes) {
      std::reverse(out + word, out + word + layout_.word_bytes);
    }
  }

  [[nodiscard]] Tensor read_strings(int64_t count) const {
    std::string items(count * layout_.item_bytes, '\0');
    copy_in_order(count, items.data());
    std::vector<std::string> texts(count);
    for (int64_t i = 0; i < count; ++i) {
      const std::string_view item(items.data() + i * layout_.item_bytes, layout_.item_bytes);
      if (layout_.word_bytes == 1) {
        texts[i] = item;
      } else {
        for (size_t at = 0; at < item.size(); at += sizeof(char32_t)) {
          char32_t code = 0;
          std::memcpy(&code, item.data() + at, sizeof code);
          append_utf8(texts[i], code);
        }
      }
      texts[i].erase(texts[i].find_last_not_of('\0') + 1);
    }
    return string_tensor(layout_.dims, texts);
  }

  std::string_view rest_;
  std::string subject_;
  NpyLayout layout_;
};

std::string npy_header(std::string_view type, const Dims& dims) {
  constexpr size_t kPrefixBytes = 10;
  constexpr size_t kAlignment = 64;
  std::string fields = cat("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : dims) fields += cat(size, ", ");
  fields += "), }";
  fields.append(kAlignment - 1 - (kPrefixBytes + fields.size()) % kAlignment, ' ');
  fields += '\n';
  return cat(kNpyMagic, '\1', '\0', static_cast<char>(fields.size() & 0xff),
             static_cast<char>(fields.size() >> 8), fields);
}

std::string format_string_array(const Tensor& tensor) {
  size_t width = 1;
  for (int64_t i = 0; i < tensor.size(); ++i) width = std::max(width, string_at(tensor, i).size());
  std::string out = npy_header(cat("|S", width), tensor.dims());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const std::string_view text = string_at(tensor, i);
    if (text.ends_with('\0')) {
      throw UserError(cat("the string at position ", i,
                          " of an output ends in a zero byte, which NumPy's format would drop"),
                      "save as .json if every string is UTF-8, or run the model from Python");
    }
    out.append(text).append(width - text.size(), '\0');
  }
  return out;
}

}  // namespace

bool looks_like_npy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

Tensor read_npy(const MappedFile& file) {
  return NpyReader(file.bytes, quote(file.path)).read(file.owner);
}

std::vector<NamedTensor> read_npz(const MappedFile& file) {
  std::vector<NamedTensor> tensors;
  for (const MappedFile& member : read_zip(file)) {
    std::string name = member.path;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name == "xl/workbook.xml" || name == "[Content_Types].xml" || name == "mimetype") {
      throw UserError(cat(quote(file.path), " is an office document"), "export the sheet as CSV");
    }
    if (!name.ends_with(".npy")) continue;
    name.resize(name.size() - 4);
    NpyReader reader(member.bytes, cat(quote(name), " in ", quote(file.path)));
    tensors.push_back({name, reader.read(member.owner)});
  }
  return tensors;
}

std::string format_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return format_string_array(tensor);
  Tensor stored = tensor;
  if (tensor.dtype() == DType::BF16) {
    stored = Tensor(DType::F32, tensor.dims());
    for (int64_t i = 0; i < tensor.size(); ++i) stored.set(i, tensor.at(i));
  }
  const auto* type = std::ranges::find(kNpyTypes, stored.dtype(), &NpyType::dtype);
  TW_ASSERT(type != std::end(kNpyTypes));
  const char order = byte_size(stored.dtype()) == 1 ? '|' : '<';
  return npy_header(cat(order, type->code), stored.dims())
      .append(reinterpret_cast<const char*>(stored.data()), stored.bytes());
}

std::string format_npz(std::span<const NamedTensor> tensors) {
  ZipWriter zip;
  for (const auto& [name, tensor] : tensors) zip.add(name + ".npy", format_npy(tensor));
  return zip.finish();
}

}  // namespace tw
