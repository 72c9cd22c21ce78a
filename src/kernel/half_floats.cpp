#include "kernel/half_floats.h"

#include <algorithm>
#include <unordered_map>

namespace tw {
namespace {

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

Expr shl(Expr a, int bits) { return binary(Op::Shl, a, bits); }
Expr shr(Expr a, int bits) { return binary(Op::Shr, a, bits); }

Expr decode_half_bits(DType dtype, Expr stored) {
  const Expr bits = cast(DType::U32, stored);
  if (dtype == DType::BF16) return bitcast(DType::F32, shl(bits, 16));
  const Expr magnitude = bits & 0x7fff;
  const Expr subnormal =
      bitcast(DType::U32, cast(DType::F32, cast(DType::I32, magnitude)) * 0x1p-24);
  const Expr rebiased = shl(magnitude, 13) + select(lt(magnitude, 0x7c00),
                                                    int_constant(DType::U32, 112 << 23), 224 << 23);
  return bitcast(DType::F32,
                 select(lt(magnitude, 0x400), subnormal, rebiased) | shl(bits & 0x8000, 16));
}

/// Drops the `dropped` low bits, rounding to nearest and ties to even.
Expr round_off(Expr bits, int dropped) {
  return shr(bits + ((1 << (dropped - 1)) - 1) + (shr(bits, dropped) & 1), dropped);
}

Expr encode_half_bits(DType dtype, Expr value) {
  const Expr bits = bitcast(DType::U32, value);
  const Expr is_number = eq(value, value);
  if (dtype == DType::BF16) return cast(DType::U16, select(is_number, round_off(bits, 16), 0x7fc0));
  // Adding 0.5 moves a subnormal's ten bits to the bottom, and rounds it.
  const Expr subnormal = bitcast(DType::U32, abs(value) + 0.5) - 0x3f000000;
  const Expr normal = min(round_off((bits & 0x7fffffff) - (112 << 23), 13), 0x7c00);
  const Expr magnitude =
      select(is_number, select(lt(abs(value), 0x1p-14), subnormal, normal), 0x7e00);
  return cast(DType::U16, magnitude | (shr(bits, 16) & 0x8000));
}

class HalfWidener {
 public:
  explicit HalfWidener(bool converts_float16) : converts_float16_(converts_float16) {}

  Expr operator()(Expr expr) {
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    const Expr result = widen(expr);
    done_.emplace(expr, result);
    return result;
  }

  /// The stored form of a half-precision expression. A plain copy keeps its bits.
  Expr bits_of(Expr expr) {
    if (expr.op() == Op::Load && expr.id() != kAccumulator)
      return load(expr.id(), DType::U16, operands(expr));
    // Encoding rounds, so a cast need not.
    if (expr.op() == Op::Cast) return encode(expr.dtype(), cast(DType::F32, (*this)(expr.arg(0))));
    return encode(expr.dtype(), (*this)(expr));
  }

 private:
  bool is_native(DType dtype, Expr value) const {
    return converts_float16_ && dtype == DType::F16 && !value.is_const();
  }
  Expr decode(DType dtype, Expr bits) const {
    return is_native(dtype, bits) ? cast(DType::F32, bitcast(dtype, bits))
                                  : decode_half_bits(dtype, bits);
  }
  Expr encode(DType dtype, Expr value) const {
    return is_native(dtype, value) ? bitcast(DType::U16, cast(dtype, value))
                                   : encode_half_bits(dtype, value);
  }

  std::vector<Expr> operands(Expr expr) {
    std::vector<Expr> args;
    for (const Expr arg : expr.args()) args.push_back((*this)(arg));
    return args;
  }

  Expr widen(Expr expr) {
    const DType dtype = expr.dtype();
    if (expr.op() == Op::Bitcast && is_half(expr.arg(0).dtype())) {
      const Expr bits = bits_of(expr.arg(0));
      return is_half(dtype) ? decode(dtype, bits) : bitcast(dtype, bits);
    }
    const std::vector<Expr> args = operands(expr);
    if (!is_half(dtype))
      return std::ranges::equal(args, expr.args()) ? expr : with_args(expr, args);
    const auto rounded = [&](Expr wide) { return decode(dtype, encode(dtype, wide)); };
    switch (expr.op()) {
      case Op::Const: return {DType::F32, expr.value()};
      case Op::Load:
        if (expr.id() == kAccumulator) return rounded(load(kAccumulator, DType::F32, {}));
        return decode(dtype, bits_of(expr));
      case Op::Bitcast: return decode(dtype, bitcast(DType::U16, args[0]));
      case Op::Cast: return rounded(cast(DType::F32, args[0]));
      case Op::Select:
      case Op::Guard:
      case Op::Min:
      case Op::Max:
      case Op::Neg:
      case Op::Abs: return with_args(expr, args);
      default: return rounded(with_args(expr, args));
    }
  }

  bool converts_float16_;
  std::unordered_map<Expr, Expr> done_;
};

}  // namespace

void widen_half_floats(Kernel& kernel, bool converts_float16) {
  HalfWidener widen(converts_float16);
  for (Stage& stage : kernel.stages) {
    for (Expr* part :
         {&stage.term, &stage.block_start, &stage.block_scale, &stage.score, &stage.value}) {
      if (part->defined()) *part = widen(*part);
    }
    for (Store& store : stage.stores) {
      store.value = is_half(store.value.dtype()) ? widen.bits_of(store.value) : widen(store.value);
    }
  }
  for (Buffer& buffer : kernel.buffers) {
    if (is_half(buffer.dtype)) buffer.dtype = DType::U16;
  }
}

}  // namespace tw
