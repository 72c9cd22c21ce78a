#include "library/hashing.h"

#include <farmhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "library/key_table.h"

namespace tw::library {
namespace {

/// Up to eight bytes as a little-endian number.
uint64_t leading_word(std::string_view bytes) {
  uint64_t word = 0;
  if (!bytes.empty()) std::memcpy(&word, bytes.data(), std::min(bytes.size(), sizeof word));
  return word;
}

uint64_t fingerprint_of(std::string_view text) {
  return util::Fingerprint64(text.data(), text.size());
}

uint64_t murmur_of(std::string_view text, uint64_t seed) {
  constexpr uint64_t kMultiplier = 0xC6A4A7935BD1E995;
  const auto scramble = [](uint64_t x) { return x ^ (x >> 47); };
  uint64_t hash = seed ^ (text.size() * kMultiplier);
  for (; text.size() >= 8; text.remove_prefix(8)) {
    hash = (hash ^ (scramble(leading_word(text) * kMultiplier) * kMultiplier)) * kMultiplier;
  }
  if (!text.empty()) hash = (hash ^ leading_word(text)) * kMultiplier;
  return scramble(scramble(hash) * kMultiplier);
}

uint64_t sip_of(std::string_view text, uint64_t low_key, uint64_t high_key) {
  std::array<uint64_t, 4> v = {low_key ^ 0x736F6D6570736575, high_key ^ 0x646F72616E646F6D,
                               low_key ^ 0x6C7967656E657261, high_key ^ 0x7465646279746573};
  const auto mix = [&](int sum, int rotated, int bits) {
    v[sum] += v[rotated];
    v[rotated] = std::rotl(v[rotated], bits) ^ v[sum];
  };
  const auto rounds = [&](int count) {
    for (int round = 0; round < count; ++round) {
      mix(0, 1, 13);
      mix(2, 3, 16);
      v[0] = std::rotl(v[0], 32);
      mix(2, 1, 17);
      mix(0, 3, 21);
      v[2] = std::rotl(v[2], 32);
    }
  };
  const auto absorb = [&](uint64_t word) {
    v[3] ^= word;
    rounds(2);
    v[0] ^= word;
  };
  const uint64_t length = text.size();
  for (; text.size() >= 8; text.remove_prefix(8)) absorb(leading_word(text));
  absorb(leading_word(text) | (length << 56));
  v[2] ^= 0xFF;
  rounds(4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

template <typename Hash>
void hash_each(const Tensor& strings, Tensor& hashes, Hash hash) {
  hashes.reset(DType::U64, strings.dims());
  const Texts texts(strings);
  const std::span<uint64_t> out = hashes.as<uint64_t>();
  for (size_t k = 0; k < out.size(); ++k) out[k] = hash(texts[static_cast<int64_t>(k)]);
}

template <typename Keys>
void fill_slots(const Tensor& keys, Tensor& slots) {
  const KeyTable<Keys> table(keys, slots);
  const Keys all(keys);
  const std::span<int64_t> positions = slots.as<int64_t>();
  for (int64_t k = 0; k < keys.size(); ++k) {
    int64_t& position = positions[table.probe(all[k], table.first_slot(all[k]))];
    if (position < 0) position = k;
  }
}

/// A lookup reads a slot, then a key, and for a string then its text. In a large table each of
/// those misses the cache, so a batch of lookups takes each step together, and their misses
/// overlap.
template <typename Keys>
void find_in_batches(const Tensor& keys, const Tensor& slots, const Tensor& queries,
                     std::span<int64_t> found) {
  // Guesses.
  constexpr int64_t kBatch = 32;
  constexpr int64_t kMostCachedKeys = 8192;
  const KeyTable<Keys> table(keys, slots);
  const Keys wanted(queries);
  const int64_t key_bytes = byte_size(keys.dtype());
  for (int64_t begin = 0; begin < queries.size(); begin += kBatch) {
    const int64_t end = std::min(begin + kBatch, queries.size());
    for (int64_t k = begin; k < end; ++k) {
      found[k] = table.first_slot(wanted[k]);
      __builtin_prefetch(slots.data() + found[k] * sizeof(int64_t));
    }
    if (keys.size() > kMostCachedKeys) {
      const auto first_key = [&](int64_t k) {
        return std::max<int64_t>(table.position_in(found[k]), 0);
      };
      for (int64_t k = begin; k < end; ++k)
        __builtin_prefetch(keys.data() + first_key(k) * key_bytes);
      for (int64_t k = begin; std::is_same_v<Keys, Texts> && k < end; ++k)
        __builtin_prefetch(Elements<const char*>(keys)[first_key(k)]);
    }
    for (int64_t k = begin; k < end; ++k)
      found[k] = table.position_in(table.probe(wanted[k], found[k]));
  }
}

/// For each row, where its items start in a column; then where the last row's end.
std::vector<int64_t> row_starts(const Tensor& rows, int64_t row_count) {
  std::vector<int64_t> starts(row_count + 1);
  const Elements<int64_t> row_of(rows);
  for (int64_t k = 0; k < rows.size(); ++k) {
    if (row_of[k] < (k == 0 ? 0 : row_of[k - 1]) || row_of[k] >= row_count) {
      throw UserError(cat("item ", k, " is in row ", row_of[k],
                          ", which is out of order or not in [0, ", row_count, ")"),
                      "sort the sparse indices, and keep them within the dense shape");
    }
    ++starts[row_of[k] + 1];
  }
  for (int64_t row = 0; row < row_count; ++row) starts[row + 1] += starts[row];
  return starts;
}

}  // namespace

void fingerprint(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  hash_each(inputs[0], outputs[0], [](std::string_view text) { return fingerprint_of(text); });
}

void murmur_hash(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  hash_each(inputs[0], outputs[0],
            [&](std::string_view text) { return murmur_of(text, call.ints[0]); });
}

void sip_hash(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  hash_each(inputs[0], outputs[0],
            [&](std::string_view text) { return sip_of(text, call.ints[0], call.ints[1]); });
}

Tensor index_keys(const Tensor& keys) {
  Tensor slots = empty_slots(keys.size());
  (keys.dtype() == DType::String ? fill_slots<Texts> : fill_slots<Integers>)(keys, slots);
  return slots;
}

void find_keys(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  outputs[0].reset(DType::I64, inputs[2].dims());
  const auto find =
      inputs[0].dtype() == DType::String ? find_in_batches<Texts> : find_in_batches<Integers>;
  find(inputs[0], inputs[1], inputs[2], outputs[0].as<int64_t>());
}

Tasks find_keys_tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  return {.row_axes = static_cast<int>(shapes[2].size()),
          .whole_inputs = {0, 1},
          .element_ns = 20,  // A guess.
          .costly_input = 2};
}

void cross(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const int64_t row_count = inputs[0].int_at(0);
  Tensor counted(DType::I64, {row_count});
  const std::span<int64_t> combinations = counted.as<int64_t>();
  std::vector<std::vector<int64_t>> columns;
  for (const Tensor& rows : inputs.subspan(1)) columns.push_back(row_starts(rows, row_count));
  const int64_t width = std::ssize(columns);

  int64_t total = 0;
  int64_t most = 0;
  Dims counts(width);
  for (int64_t row = 0; row < row_count; ++row) {
    for (int64_t c = 0; c < width; ++c) counts[c] = columns[c][row + 1] - columns[c][row];
    const int64_t count = combinations[row] = element_count(counts);
    total = std::min(total + count, kMaxTensorBytes);
    most = std::max(most, count);
  }
  outputs[0].reset(DType::I64, std::array<int64_t, 2>{total, 2});
  outputs[1].reset(DType::I64, std::array{total, width});
  outputs[2] = Tensor::of_ints(DType::I64, {2}, std::array{row_count, most});
  int64_t* place = outputs[0].as<int64_t>().data();
  int64_t* picks = outputs[1].as<int64_t>().data();
  for (int64_t row = 0; row < row_count; ++row) {
    for (int64_t number = 0; number < combinations[row]; ++number, picks += width) {
      *place++ = row;
      *place++ = number;
      // The picks count up from those of the combination before, as an odometer does.
      bool carries = true;
      for (int64_t c = width - 1; c >= 0; --c) {
        picks[c] = number == 0 ? columns[c][row] : picks[c - width] + (carries ? 1 : 0);
        carries = picks[c] == columns[c][row + 1];
        if (carries) picks[c] = columns[c][row];
      }
    }
  }
}

}  // namespace tw::library
