#include "saved/blobs.h"

#define XXH_INLINE_ALL
#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "base/file_mappings.h"
#include "base/function_ref.h"
#include "base/interrupt.h"
#include "base/strings.h"
#include "io/descriptor.h"
#include "io/write_file.h"

namespace tw {
namespace {

static_assert(std::endian::native == std::endian::little, "words are stored as they lie in memory");

constexpr std::string_view kTwmMagic = "\x89TWM\r\n\x1a\n";
constexpr uint64_t kTwmFormat = 1;
constexpr uint64_t kBlobAlignment = 64;

struct TwmHeader {
  std::array<char, 8> magic{};
  uint64_t checksum = 0;  ///< Of everything after it.
  uint64_t format = 0;
  uint64_t file_bytes = 0;
  uint64_t blob_count = 0;
};

struct BlobPlace {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

template <typename T>
std::string_view memory_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

class Hasher {
 public:
  Hasher() { XXH3_64bits_reset(&state_); }  // Both widths have one state.

  void add(std::string_view bytes) {
    check_interrupt();
    if (!bytes.empty()) XXH3_64bits_update(&state_, bytes.data(), bytes.size());
  }
  [[nodiscard]] uint64_t narrow() const { return XXH3_64bits_digest(&state_); }
  [[nodiscard]] std::string wide() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    std::array<char, 33> digits{};
    std::snprintf(digits.data(), digits.size(), "%016lx%016lx", hash.high64, hash.low64);
    return digits.data();
  }

 private:
  XXH3_state_t state_{};
};

[[noreturn]] void refuse_blob(int64_t number) {
  throw UserError(cat("part ", number, " of the file is missing or has the wrong size"),
                  "compile the model again");
}

Tensor strings_in_blob(int64_t number, std::string_view bytes, Dims dims) {
  std::vector<std::string_view> texts;
  for (uint64_t length = 0; bytes.size() >= sizeof length; bytes.remove_prefix(length)) {
    std::memcpy(&length, bytes.data(), sizeof length);
    bytes.remove_prefix(sizeof length);
    if (length > bytes.size()) refuse_blob(number);
    texts.push_back(bytes.substr(0, length));
  }
  if (!bytes.empty() || std::ssize(texts) != element_count(dims)) refuse_blob(number);
  return string_tensor(std::move(dims), texts);
}

[[noreturn]] void refuse_damaged(const std::string& path, const std::string& how) {
  throw UserError(cat(quote(path), " is damaged: ", how), "copy it again, or compile it again");
}

[[noreturn]] void fail_opening(const std::string& path) {
  const int code = errno;
  throw UserError(cat("cannot read ", quote(path), ": ", std::strerror(code)),
                  code == EACCES ? "check the file's permissions" : "check the path");
}

constexpr size_t kHashedAtOnce = size_t{128} << 10;

/// Reads through a small buffer: pages that were read through a mapping would stay resident.
uint64_t checksum_of(std::string_view bytes) {
  std::vector<char> buffer(std::min(bytes.size(), kHashedAtOnce));
  Hasher hasher;
  for (size_t done = 0; done < bytes.size(); done += kHashedAtOnce) {
    const std::string_view piece = bytes.substr(done, kHashedAtOnce);
    copy_without_mapping(reinterpret_cast<const std::byte*>(piece.data()), std::ssize(piece),
                         reinterpret_cast<std::byte*>(buffer.data()));
    hasher.add({buffer.data(), piece.size()});
  }
  return hasher.narrow();
}

TwmHeader checked_header(const MappedFile& file) {
  const std::string& path = file.path;
  TwmHeader header;
  if (file.bytes.size() < sizeof header) refuse_damaged(path, "its header is incomplete");
  if (!file.bytes.starts_with(kTwmMagic)) {
    throw UserError(cat(quote(path), " does not start as a compiled model does"),
                    "give what `tilewright compile` wrote");
  }
  std::memcpy(&header, file.bytes.data(), sizeof header);
  if (file.bytes.size() != header.file_bytes)
    refuse_damaged(path, cat("it has ", file.bytes.size(), " bytes, and not ", header.file_bytes));
  if (checksum_of(file.bytes.substr(offsetof(TwmHeader, format))) != header.checksum)
    refuse_damaged(path, "its content does not match its checksum");
  if (header.format != kTwmFormat) {
    throw UserError(cat(quote(path), " has format ", header.format,
                        ", and this release reads format ", kTwmFormat),
                    "use a later Tilewright, or compile the model again with this one");
  }
  if (header.blob_count > (header.file_bytes - sizeof header) / sizeof(BlobPlace))
    refuse_damaged(path, "its table is longer than the file");
  return header;
}

/// Shows `use` the content of a file of these blobs, piece by piece.
void lay_out_blob_file(std::span<const Blob> blobs,
                       FunctionRef<void(std::span<const std::string_view>)> use) {
  static constexpr std::array<char, kBlobAlignment> kZeros{};
  TwmHeader header{.format = kTwmFormat, .blob_count = blobs.size()};
  std::ranges::copy(kTwmMagic, header.magic.begin());
  std::vector<BlobPlace> table(blobs.size());
  std::vector<std::string_view> pieces = {
      memory_of(header),
      {reinterpret_cast<const char*>(table.data()), table.size() * sizeof(BlobPlace)}};
  header.file_bytes = pieces[0].size() + pieces[1].size();
  for (size_t i = 0; i < blobs.size(); ++i) {
    const uint64_t padding = -header.file_bytes % kBlobAlignment;
    pieces.emplace_back(kZeros.data(), padding);
    pieces.push_back(blobs[i].bytes);
    table[i] = {header.file_bytes + padding, blobs[i].bytes.size()};
    header.file_bytes = table[i].offset + table[i].bytes;
  }
  Hasher hasher;
  hasher.add(pieces[0].substr(offsetof(TwmHeader, format)));
  for (const std::string_view piece : std::span(pieces).subspan(1)) hasher.add(piece);
  header.checksum = hasher.narrow();
  use(pieces);
}

}  // namespace

Blob blob_of(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

int64_t Blobs::add(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) {
    std::string bytes;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const std::string_view text = string_at(tensor, i);
      bytes += cat(memory_of(uint64_t{text.size()}), text);
    }
    list.push_back(blob_of(std::move(bytes)));
    return std::ssize(list) - 1;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  const auto [entry, added] = numbers_.try_emplace(bytes, list.size());
  if (added) list.push_back({bytes, std::make_shared<const Tensor>(tensor)});
  return entry->second;
}

std::string_view Blobs::bytes(int64_t number) const {
  if (number < 0 || number >= std::ssize(list)) refuse_blob(number);
  return list[number].bytes;
}

Tensor Blobs::tensor(int64_t number, DType dtype, Dims dims) const {
  const std::string_view elements = bytes(number);
  if (dtype == DType::String) return strings_in_blob(number, elements, std::move(dims));
  if (element_count(dims) * byte_size(dtype) != std::ssize(elements)) refuse_blob(number);
  return Tensor::borrow(dtype, std::move(dims), elements.data(), list[number].owner);
}

std::string Blobs::digest() const {
  Hasher hasher;
  for (const Blob& blob : list) {
    hasher.add(memory_of(blob.bytes.size()));
    hasher.add(blob.bytes);
  }
  return hasher.wide();
}

std::string digest_of(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return hasher.wide();
}

std::string digest_of_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) fail_opening(path);
  std::vector<char> buffer(kHashedAtOnce);
  Hasher hasher;
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) fail_opening(path);
    if (count > 0) hasher.add({buffer.data(), static_cast<size_t>(count)});
  }
  return hasher.wide();
}

bool starts_as_blob_file(std::string_view content) { return content.starts_with(kTwmMagic); }

bool is_blob_file(const std::string& path) {
  // A pipe is not even opened, since its writer would take us for the reader.
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string start(kTwmMagic.size(), '\0');
  return pread(file.get(), start.data(), start.size(), 0) > 0 && start == kTwmMagic;
}

void write_blob_file(const std::string& path, std::span<const Blob> blobs) {
  lay_out_blob_file(blobs,
                    [&](std::span<const std::string_view> pieces) { write_file(path, pieces); });
}

std::string blob_file_content(std::span<const Blob> blobs) {
  std::string content;
  lay_out_blob_file(blobs, [&](std::span<const std::string_view> pieces) {
    for (const std::string_view piece : pieces) content += piece;
  });
  return content;
}

std::vector<Blob> read_blob_file(const MappedFile& file) {
  const TwmHeader header = checked_header(file);
  const uint64_t size = header.file_bytes;
  const char* const start = file.bytes.data();
  const std::span table(reinterpret_cast<const BlobPlace*>(start + sizeof header),
                        header.blob_count);
  std::vector<Blob> blobs;
  for (const auto& [offset, bytes] : table) {
    if (offset % kBlobAlignment != 0 || offset > size || bytes > size - offset)
      refuse_damaged(file.path, "a part lies outside the file");
    blobs.push_back({{start + offset, bytes}, file.owner});
  }
  return blobs;
}

}  // namespace tw
