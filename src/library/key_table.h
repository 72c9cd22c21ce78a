#pragma once

#include <farmhash.h>

#include <algorithm>
#include <bit>
#include <string_view>

#include "library/elements.h"
#include "library/texts.h"

namespace tw::library {

/// Free slots for so many keys. They stay at most half full, so that probes are short, and end.
[[nodiscard]] inline Tensor empty_slots(int64_t keys) {
  const auto capacity = std::bit_ceil(static_cast<uint64_t>(2 * keys + 1));
  Tensor slots(DType::I64, {static_cast<int64_t>(capacity)});
  std::ranges::fill(slots.as<int64_t>(), -1);
  return slots;
}

/// Looks keys up in the slots that `index_keys` made of them. `Keys` is Texts or Integers. Compiled
/// files hold such slots, so the hash and the order of probing cannot change.
template <typename Keys>
class KeyTable {
 public:
  using Key = decltype(std::declval<Keys>()[0]);

  KeyTable(const Tensor& keys, const Tensor& slots)
      : keys_(keys), positions_(slots), mask_(slots.size() - 1) {}

  [[nodiscard]] int64_t first_slot(std::string_view key) const {
    return static_cast<int64_t>(util::Fingerprint64(key.data(), key.size()) & mask_);
  }
  [[nodiscard]] int64_t first_slot(int64_t key) const {
    return static_cast<int64_t>(util::Fingerprint(static_cast<uint64_t>(key)) & mask_);
  }

  /// From its first slot on: the one that holds `key`, or else the free one where it belongs.
  [[nodiscard]] int64_t probe(Key key, int64_t slot) const {
    while (positions_[slot] >= 0 && keys_[positions_[slot]] != key) slot = (slot + 1) & mask_;
    return slot;
  }

  /// The position among the keys, or -1.
  [[nodiscard]] int64_t position_in(int64_t slot) const { return positions_[slot]; }
  [[nodiscard]] int64_t find(Key key) const { return positions_[probe(key, first_slot(key))]; }

 private:
  Keys keys_;
  Elements<int64_t> positions_;
  int64_t mask_;
};

}  // namespace tw::library
