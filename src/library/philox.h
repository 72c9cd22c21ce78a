#pragma once

#include <array>
#include <cstdint>

namespace tw::library {

/// Philox 4x32-10 (Salmon et al., 2011), with TensorFlow's order of words. Each value of a 128-bit
/// counter gives a block of four words, so skipping ahead is free.
class Philox {
 public:
  using Block = std::array<uint32_t, 4>;

  Philox(uint64_t key, uint64_t counter_low, uint64_t counter_high)
      : key_(key), low_(counter_low), high_(counter_high) {}

  static uint64_t join(uint32_t low, uint32_t high) { return (uint64_t{high} << 32) | low; }

  void skip_blocks(uint64_t count) {
    low_ += count;
    if (low_ < count) ++high_;
  }

  uint32_t word() {
    if (used_ == block_.size()) {
      block_ = encrypt();
      skip_blocks(1);
      used_ = 0;
    }
    return block_[used_++];
  }

  /// Two words, the low one first.
  uint64_t double_word() {
    const uint32_t low = word();
    return join(low, word());
  }

 private:
  static uint32_t lower(uint64_t x) { return static_cast<uint32_t>(x); }
  static uint32_t upper(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

  [[nodiscard]] Block encrypt() const {
    constexpr int kRounds = 10;
    Block x = {lower(low_), upper(low_), lower(high_), upper(high_)};
    std::array<uint32_t, 2> key = {lower(key_), upper(key_)};
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t first = uint64_t{0xD2511F53} * x[0];
      const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
      x = {upper(second) ^ x[1] ^ key[0], lower(second), upper(first) ^ x[3] ^ key[1],
           lower(first)};
      key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
    }
    return x;
  }

  uint64_t key_;
  uint64_t low_;
  uint64_t high_;
  Block block_ = {};
  size_t used_ = block_.size();
};

}  // namespace tw::library
