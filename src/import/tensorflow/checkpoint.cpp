#include "import/tensorflow/checkpoint.h"

#include <isa-l/crc.h>
#include <snappy.h>

#include <bit>
#include <charconv>
#include <cstring>

#include "import/tensorflow/tensor_proto.h"
#include "io/protobuf.h"

namespace tw::tf {
namespace {

constexpr std::string_view kCheckpointIndex = "a TensorFlow checkpoint's index";

[[noreturn]] void refuse_checkpoint(const MappedFile& file, const std::string& detail) {
  throw UserError(cat(quote(file.path), " is damaged or cut short: ", detail),
                  "download or copy the model's folder again");
}

/// CRC-32C, in the scrambled form that TensorFlow stores.
uint32_t masked_crc(std::string_view bytes) {
  constexpr size_t kPieceBytes = 1 << 30;  // ISA-L takes the length as an int.
  uint32_t crc = ~0U;
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    const std::string_view piece = bytes.substr(at, kPieceBytes);
    crc = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(piece.data())),
                      static_cast<int>(piece.size()), crc);
  }
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

bool passes_checksum(std::string_view bytes, uint32_t stored) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  stored = masked_crc(bytes);  // A fuzzer would never get further.
#endif
  return masked_crc(bytes) == stored;
}

uint64_t take_varint(std::string_view& bytes) {
  const char* cursor = bytes.data();
  const uint64_t value = protozero::decode_varint(&cursor, bytes.data() + bytes.size());
  bytes.remove_prefix(cursor - bytes.data());
  return value;
}

uint32_t fixed32_at(std::string_view bytes, size_t position) {
  uint32_t value = 0;
  std::memcpy(&value, bytes.data() + position, sizeof value);
  return value;
}

std::string expand_snappy(const MappedFile& file, std::string_view packed) {
  std::string out;
  // Checked first, since Uncompress allocates whatever length the block claims.
  if (!snappy::IsValidCompressedBuffer(packed.data(), packed.size()) ||
      !snappy::Uncompress(packed.data(), packed.size(), &out)) {
    refuse_checkpoint(file, "a compressed block is malformed");
  }
  return out;
}

/// Calls `visit` on each key and value of the block that `handle` points to.
void read_block(const MappedFile& file, std::string_view handle,
                FunctionRef<void(const std::string&, std::string_view)> visit) {
  constexpr size_t kTrailerBytes = 5;  // The kind of compression, and a checksum.
  constexpr size_t kLongestKey = 1 << 16;
  const uint64_t offset = take_varint(handle);
  const uint64_t size = take_varint(handle);
  const size_t room = file.bytes.size() - kTrailerBytes;
  if (offset > room || size > room - offset) {
    refuse_checkpoint(file, "a block lies outside the file");
  }
  if (!passes_checksum(file.bytes.substr(offset, size + 1),
                       fixed32_at(file.bytes, offset + size + 1))) {
    refuse_checkpoint(file, "a block's checksum is wrong");
  }
  const std::string_view stored = file.bytes.substr(offset, size);
  const bool is_compressed = file.bytes[offset + size] != 0;
  const std::string contents = is_compressed ? expand_snappy(file, stored) : std::string(stored);

  // The block ends in the offsets of some entries and their count, which only a search needs.
  std::string_view block = contents;
  const uint64_t count = block.size() < 4 ? 0 : fixed32_at(block, block.size() - 4);
  const uint64_t tail = (count + 1) * 4;
  if (tail > block.size()) refuse_checkpoint(file, "a block is malformed");
  block.remove_suffix(tail);
  for (std::string key; !block.empty();) {
    const uint64_t shared = take_varint(block);
    const uint64_t added = take_varint(block);
    const uint64_t value_size = take_varint(block);
    if (shared > key.size() || added > block.size() || value_size > block.size() - added ||
        shared + added > kLongestKey) {
      refuse_checkpoint(file, "an entry is malformed");
    }
    key.replace(shared, std::string::npos, block.substr(0, added));
    visit(key, block.substr(added, value_size));
    block.remove_prefix(added + value_size);
  }
}

std::string five_digits(int64_t number) {
  const std::string digits = cat(number);
  return std::string(5 - std::min<size_t>(digits.size(), 5), '0') + digits;
}

/// Appends a number so that keys sort as their numbers do: as many leading ones as it has bytes,
/// then the bits, big-endian. A negative number is the complement of its complement's code.
void append_ordered(std::string& key, int64_t number) {
  const auto magnitude = static_cast<uint64_t>(number < 0 ? ~number : number);
  const int length = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  const uint64_t code = magnitude | (((uint64_t{1} << length) - 1) << (7 * length));
  for (int k = length - 1; k >= 0; --k) {
    key += static_cast<char>((number < 0 ? ~code : code) >> (8 * k));
  }
}

/// The key under which a part of a tensor is saved. Empty if `slice` is malformed.
std::string key_of_slice(std::string_view name, std::string_view slice) {
  std::string_view extents = slice.substr(slice.rfind(' ') + 1);
  std::string numbers;
  char rank = 0;
  for (; !extents.empty(); ++rank) {
    const std::string_view extent = extents.substr(0, extents.find(':'));
    extents.remove_prefix(std::min(extent.size() + 1, extents.size()));
    int64_t start = 0;
    int64_t length = -1;
    if (extent != "-") {
      const size_t comma = extent.find(',');
      if (comma == std::string_view::npos) return {};
      std::from_chars(extent.data(), extent.data() + comma, start);
      std::from_chars(extent.data() + comma + 1, extent.data() + extent.size(), length);
    }
    if (rank == kMaxRank || std::max(start, length) > kMaxTensorBytes ||
        std::min(start, length) < -1) {
      return {};
    }
    append_ordered(numbers, start);
    append_ordered(numbers, length);
  }
  // The number 0, the name and its end mark, then the rank as a number of one byte.
  return cat('\0', name, '\0', '\1', '\1', rank, numbers);
}

struct BundleEntry {
  int64_t data_type = 0;
  std::optional<Dims> dims = Dims();
  uint64_t shard = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t crc = 0;
  bool is_sliced = false;
};

BundleEntry read_bundle_entry(std::string_view message) {
  BundleEntry entry;
  for (ProtoReader field(message); field.next();) {
    switch (field.number()) {
      case 1: entry.data_type = field.integer(); break;
      case 2: entry.dims = read_shape(field.bytes()); break;
      case 3: entry.shard = field.integer(); break;
      case 4: entry.offset = field.integer(); break;
      case 5: entry.size = field.integer(); break;
      case 6: entry.crc = std::bit_cast<uint32_t>(field.real32()); break;
      case 7: entry.is_sliced = true; break;
      default: break;
    }
  }
  return entry;
}

Tensor read_elements(const MappedFile& shard, const BundleEntry& entry, const Dims& dims,
                     const std::string& subject) {
  const DType dtype = require_dtype(entry.data_type, subject);
  if (entry.offset > shard.bytes.size() || entry.size > shard.bytes.size() - entry.offset) {
    refuse_checkpoint(shard, cat(subject, " lies past the file's ", shard.bytes.size(), " bytes"));
  }
  const std::string_view bytes = shard.bytes.substr(entry.offset, entry.size);
  if (dtype == DType::String) {
    // The lengths are followed by a checksum of their own.
    if (auto strings = strings_from_bytes(dims, bytes, sizeof(uint32_t))) return *strings;
  } else if (element_count(dims) * byte_size(dtype) == std::ssize(bytes)) {
    if (!passes_checksum(bytes, entry.crc))
      refuse_checkpoint(shard, cat(subject, " fails its checksum"));
    return tensor_from_bytes(dtype, dims, bytes, shard.owner);
  }
  refuse_checkpoint(shard, cat(subject, " has the wrong size"));
}

}  // namespace

Checkpoint::Checkpoint(MappedFile index, FunctionRef<MappedFile(const std::string&)> open_shard)
    : index_(std::move(index)) {
  constexpr size_t kFooterBytes = 48;
  constexpr int64_t kMostShards = 99999;
  if (index_.bytes.size() < kFooterBytes ||
      !index_.bytes.ends_with("\x57\xFB\x80\x8B\x24\x75\x47\xDB")) {
    refuse_checkpoint(index_, "it does not end as a checkpoint's index does");
  }
  int64_t shard_count = 0;
  read_protobuf(index_, kCheckpointIndex, [&] {
    std::string_view footer = index_.bytes.substr(index_.bytes.size() - kFooterBytes);
    for (int skipped = 0; skipped < 2; ++skipped) take_varint(footer);  // The unused meta-index.
    read_block(index_, footer, [&](const std::string&, std::string_view handle) {
      read_block(index_, handle, [&](const std::string& key, std::string_view entry) {
        if (!entries_.emplace(key, entry).second) refuse_checkpoint(index_, "a name occurs twice");
      });
    });
    for (ProtoReader header(entries_[""]); header.next();) {
      if (header.number() == 1) shard_count = header.integer();
      if (header.number() == 2 && header.integer() != 0) {
        throw UserError(cat(quote(index_.path), " was saved on a big-endian machine"),
                        "save the model again on a little-endian one");
      }
    }
  });
  if (shard_count > kMostShards) refuse_checkpoint(index_, cat("it has ", shard_count, " shards"));
  for (int64_t shard = 0; shard < shard_count; ++shard) {
    shards_.push_back(
        open_shard(cat(".data-", five_digits(shard), "-of-", five_digits(shard_count))));
  }
}

Tensor Checkpoint::read(std::string_view name, std::string_view slice) const {
  const std::string subject = cat("the variable ", quote(name));
  const std::string key = slice.empty() ? std::string(name) : key_of_slice(name, slice);
  const auto found = key.empty() ? entries_.end() : entries_.find(key);
  Tensor tensor;
  read_protobuf(index_, kCheckpointIndex, [&] {
    const BundleEntry entry =
        found == entries_.end() ? BundleEntry() : read_bundle_entry(found->second);
    if (found == entries_.end() || entry.is_sliced) {
      throw UserError(cat(quote(index_.path), " lacks ", subject, ", or has it in other parts"),
                      "use the checkpoint that was saved with this graph");
    }
    if (entry.shard >= shards_.size() || !entry.dims) {
      refuse_checkpoint(index_, cat("the entry of ", subject, " is malformed"));
    }
    tensor = read_elements(shards_[entry.shard], entry, *entry.dims, subject);
  });
  return tensor;
}

}  // namespace tw::tf
