#include "io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace tw {
namespace {

// Record signatures and field positions are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr std::string_view kMemberMark = "PK\3\4";
constexpr std::string_view kEntryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kEnd64Mark = "PK\6\6";
constexpr std::string_view kLocator64Mark = "PK\6\7";
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kLocator64Bytes = 20;
constexpr uint64_t kEntryBytes = 46;
constexpr uint64_t kMemberHeaderBytes = 30;

constexpr uint64_t kSeeZip64 = 0xffffffff;  ///< In a 32-bit field whose value is in an extra field.
constexpr uint64_t kZip64Tag = 1;
constexpr uint64_t kZip64Version = 45;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kBestDeflateRatio = 1032;

uint64_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

struct ZipEntry {
  std::string_view name;
  bool encrypted = false;
  uint64_t method = 0;
  uint64_t checksum = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;
};

class ZipReader {
 public:
  explicit ZipReader(const MappedFile& file) : file_(file) {}

  std::vector<MappedFile> read() {
    const uint64_t end = find_end();
    uint64_t count = number(end + 10, 2);
    uint64_t at = number(end + 16, 4);
    if (end >= kLocator64Bytes && slice(end - kLocator64Bytes, 4) == kLocator64Mark) {
      const uint64_t end64 = number(end - kLocator64Bytes + 8, 8);
      if (slice(end64, 4) != kEnd64Mark) fail_damaged();
      count = number(end64 + 32, 8);
      at = number(end64 + 48, 8);
    }
    std::vector<MappedFile> members;
    uint64_t packed_total = 0;
    for (uint64_t i = 0; i < count; ++i) {
      const ZipEntry entry = next_entry(at);
      // Members that overlap could unpack to any multiple of the file's size.
      if (entry.packed_size > file_.bytes.size() - packed_total) fail_damaged();
      packed_total += entry.packed_size;
      members.push_back(unpack(entry));
    }
    return members;
  }

 private:
  [[noreturn]] void fail_damaged() const {
    throw UserError(cat(quote(file_.path), " is a damaged archive"), "save or copy it again");
  }

  [[nodiscard]] std::string_view slice(uint64_t at, uint64_t length) const {
    if (at > file_.bytes.size() || length > file_.bytes.size() - at) fail_damaged();
    return file_.bytes.substr(at, length);
  }

  [[nodiscard]] uint64_t number(uint64_t at, uint64_t length) const {
    uint64_t value = 0;
    std::memcpy(&value, slice(at, length).data(), length);
    return value;
  }

  /// The last record may be followed by a comment of up to 64 KB.
  [[nodiscard]] uint64_t find_end() const {
    const uint64_t size = file_.bytes.size();
    const uint64_t tail = size - std::min(size, kEndBytes + 0xffff);
    const size_t found = file_.bytes.substr(tail).rfind(kEndMark);
    if (found == std::string_view::npos || tail + found + kEndBytes > size) {
      throw UserError(cat(quote(file_.path), " is cut short: it ends after ", size,
                          " bytes, before the archive's table of contents"),
                      "save or copy it again");
    }
    return tail + found;
  }

  /// Reads the directory entry at `at`, and moves `at` past it.
  ZipEntry next_entry(uint64_t& at) const {
    if (slice(at, 4) != kEntryMark) fail_damaged();
    ZipEntry entry{.name = slice(at + kEntryBytes, number(at + 28, 2)),
                   .encrypted = (number(at + 8, 2) & 1) != 0,
                   .method = number(at + 10, 2),
                   .checksum = number(at + 16, 4),
                   .packed_size = number(at + 20, 4),
                   .size = number(at + 24, 4),
                   .offset = number(at + 42, 4)};
    uint64_t extra = at + kEntryBytes + entry.name.size();
    const uint64_t extra_end = extra + number(at + 30, 2);
    for (; extra + 4 <= extra_end; extra += 4 + number(extra + 2, 2)) {
      if (number(extra, 2) != kZip64Tag) continue;
      uint64_t wide = extra + 4;
      for (uint64_t* field : {&entry.size, &entry.packed_size, &entry.offset}) {
        if (*field != kSeeZip64) continue;
        *field = number(wide, 8);
        wide += 8;
      }
    }
    at = extra_end + number(at + 32, 2);
    return entry;
  }

  [[nodiscard]] MappedFile unpack(const ZipEntry& entry) const {
    if (entry.encrypted || (entry.method != kStored && entry.method != kDeflated)) {
      throw UserError(cat(quote(entry.name), " in ", quote(file_.path),
                          " is encrypted, or packed by a method other than deflate"),
                      "save it with numpy.savez or numpy.savez_compressed");
    }
    if (slice(entry.offset, 4) != kMemberMark) fail_damaged();
    const uint64_t start = entry.offset + kMemberHeaderBytes + number(entry.offset + 26, 2) +
                           number(entry.offset + 28, 2);
    MappedFile member{std::string(entry.name), slice(start, entry.packed_size), file_.owner};
    if (entry.method == kDeflated) inflate_member(member, entry.size);
    if (checksum_of(member.bytes) != entry.checksum) fail_damaged();
    return member;
  }

  void inflate_member(MappedFile& member, uint64_t size) const {
    if (size / kBestDeflateRatio > member.bytes.size()) fail_damaged();
    const std::shared_ptr<std::byte> memory = allocate_bytes(static_cast<int64_t>(size));
    z_stream stream{};
    TW_ASSERT(inflateInit2(&stream, -MAX_WBITS) == Z_OK);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(member.bytes.data()));
    stream.next_out = reinterpret_cast<Bytef*>(memory.get());
    int status = Z_OK;
    while (status == Z_OK) {
      constexpr uint64_t kStep = 1 << 30;  // zlib counts in 32 bits.
      stream.avail_in = std::min(kStep, member.bytes.size() - stream.total_in);
      stream.avail_out = std::min(kStep, size - stream.total_out);
      status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    if (status != Z_STREAM_END || stream.total_out != size) fail_damaged();
    member.bytes = {reinterpret_cast<const char*>(memory.get()), size};
    member.owner = memory;
  }

  const MappedFile& file_;
};

/// The low `length` bytes of `value`, least significant first.
std::string zip_field(uint64_t value, size_t length) {
  return {reinterpret_cast<const char*>(&value), length};
}

}  // namespace

bool looks_like_zip(std::string_view bytes) {
  return bytes.starts_with(kMemberMark) || bytes.starts_with(kEndMark);
}

std::vector<MappedFile> read_zip(const MappedFile& file) { return ZipReader(file).read(); }

// Sizes and offsets always go into 64-bit fields, so large archives take no other path.
void ZipWriter::add(std::string_view name, std::string_view bytes) {
  constexpr uint64_t kUtf8Names = 1 << 11;
  constexpr uint64_t kStartOf1980 = uint64_t{0x21} << 16;
  if (name.size() > 0xffff) {
    throw UserError(cat("the name ", quote(name.substr(0, 40)), "... is too long for an archive"),
                    "save as JSON instead");
  }
  const std::string common =
      cat(zip_field(kZip64Version, 2), zip_field(kUtf8Names, 2), zip_field(kStored, 2),
          zip_field(kStartOf1980, 4), zip_field(checksum_of(bytes), 4), zip_field(kSeeZip64, 4),
          zip_field(kSeeZip64, 4), zip_field(name.size(), 2));
  const auto extra_of = [](const std::string& values) {
    return cat(zip_field(kZip64Tag, 2), zip_field(values.size(), 2), values);
  };
  const std::string sizes = cat(zip_field(bytes.size(), 8), zip_field(bytes.size(), 8));
  const std::string member_extra = extra_of(sizes);
  const std::string entry_extra = extra_of(sizes + zip_field(members_.size(), 8));
  const std::string no_comment_or_attributes(10, '\0');

  directory_ +=
      cat(kEntryMark, zip_field(kZip64Version, 2), common, zip_field(entry_extra.size(), 2),
          no_comment_or_attributes, zip_field(kSeeZip64, 4), name, entry_extra);
  members_ += cat(kMemberMark, common, zip_field(member_extra.size(), 2), name, member_extra);
  members_ += bytes;
  ++count_;
}

std::string ZipWriter::finish() {
  const uint64_t start = members_.size();
  const uint64_t size = directory_.size();
  std::string archive = std::move(members_) + directory_;
  if (count_ > 0) {
    constexpr uint64_t kRestOfEnd64 = 44;
    archive += cat(kEnd64Mark, zip_field(kRestOfEnd64, 8), zip_field(kZip64Version, 2),
                   zip_field(kZip64Version, 2), zip_field(0, 8), zip_field(count_, 8),
                   zip_field(count_, 8), zip_field(size, 8), zip_field(start, 8));
    archive += cat(kLocator64Mark, zip_field(0, 4), zip_field(start + size, 8), zip_field(1, 4));
  }
  const std::string short_count = zip_field(std::min<uint64_t>(count_, 0xffff), 2);
  archive += cat(kEndMark, zip_field(0, 4), short_count, short_count,
                 zip_field(std::min(size, kSeeZip64), 4), zip_field(std::min(start, kSeeZip64), 4),
                 zip_field(0, 2));
  return archive;
}

}  // namespace tw
