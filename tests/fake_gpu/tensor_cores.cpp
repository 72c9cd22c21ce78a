#include "tensor_cores.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>

namespace fake_gpu {
namespace {

/// Each reads the lowest bits of a word.
using Decoder = double (*)(uint32_t);
double from_tf32(uint32_t word) { return std::bit_cast<float>(word & ~0x1fffU); }
double from_f16(uint32_t word) { return std::bit_cast<_Float16>(static_cast<uint16_t>(word)); }
double from_bf16(uint32_t word) { return std::bit_cast<float>(word << 16); }
double from_s8(uint32_t word) { return static_cast<int8_t>(word); }
double from_u8(uint32_t word) { return static_cast<uint8_t>(word); }

struct Form {
  std::string_view name;  ///< After `mma.sync.aligned.`.
  int depth;
  Decoder a;
  Decoder b;
};

constexpr Form kForms[] = {
    {"m16n8k8.row.col.f32.tf32.tf32.f32", 8, from_tf32, from_tf32},
    {"m16n8k16.row.col.f32.f16.f16.f32", 16, from_f16, from_f16},
    {"m16n8k16.row.col.f32.bf16.bf16.f32", 16, from_bf16, from_bf16},
    {"m16n8k32.row.col.s32.s8.s8.s32", 32, from_s8, from_s8},
    {"m16n8k32.row.col.s32.s8.u8.s32", 32, from_s8, from_u8},
    {"m16n8k32.row.col.s32.u8.s8.s32", 32, from_u8, from_s8},
    {"m16n8k32.row.col.s32.u8.u8.s32", 32, from_u8, from_u8},
};

}  // namespace

void load_matrices(const MatrixLoad* lanes, SharedMemory& shared) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    uint16_t elements[8][8];
    unsigned banks = 0;
    for (int row = 0; row < 8; ++row) {
      const unsigned from = lanes[8 * matrix + row].from;
      std::memcpy(elements[row], shared.read(from), sizeof elements[row]);
      banks |= 1U << (from / 16 % 8);
    }
    require(banks == 0xff, "an ldmatrix has a bank conflict");
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const auto element = [&](int column) -> unsigned {
        return lanes[lane].transposed ? elements[column][lane / 4] : elements[lane / 4][column];
      };
      lanes[lane].words[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
  }
}

void multiply(const MmaOperands* lanes) {
  const std::string_view name = lanes[0].name;
  const Form* const form =
      std::ranges::find_if(kForms, [&](const Form& one) { return name.ends_with(one.name); });
  require(form != std::end(kForms), "there is no such mma");
  const int in_word = form->depth / 8;
  double a[16][32];
  double b[8][32];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const int group = lane / 4;
    for (int part = 0; part < in_word; ++part) {
      const int k = lane % 4 * in_word + part;
      const int shift = part * 32 / in_word;
      for (int word = 0; word < 4; ++word) {
        a[group + word % 2 * 8][k + word / 2 * form->depth / 2] =
            form->a(lanes[lane].a[word] >> shift);
      }
      for (int word = 0; word < 2; ++word)
        b[group][k + word * form->depth / 2] = form->b(lanes[lane].b[word] >> shift);
    }
  }
  const bool is_integer = name.ends_with("s32");
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      double sum = 0;
      for (int k = 0; k < form->depth; ++k)
        sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      if (is_integer) {
        static_cast<uint32_t*>(lanes[lane].sums)[i] += static_cast<int32_t>(sum);
      } else {
        float& total = static_cast<float*>(lanes[lane].sums)[i];
        total = static_cast<float>(total + sum);
      }
    }
  }
}

}  // namespace fake_gpu
