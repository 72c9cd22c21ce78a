#include "backends/cpu/codegen/operations.h"

#include <llvm/IR/Module.h>

#include <cmath>

#include "base/error.h"
#include "expr/index.h"

namespace tw {
namespace {

using Ir = llvm::IRBuilder<>;
using llvm::ConstantFP;
using llvm::ConstantInt;
namespace intrinsic = llvm::Intrinsic;

/// Calls a scalar function on each lane.
llvm::Value* call_on_lanes(Ir& ir, llvm::FunctionCallee function,
                           llvm::ArrayRef<llvm::Value*> operands) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(operands[0]->getType());
  if (vector == nullptr) return ir.CreateCall(function, operands);
  llvm::Value* result = llvm::PoisonValue::get(vector);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    llvm::SmallVector<llvm::Value*, 2> scalars;
    for (llvm::Value* operand : operands) scalars.push_back(ir.CreateExtractElement(operand, lane));
    result = ir.CreateInsertElement(result, ir.CreateCall(function, scalars), lane);
  }
  return result;
}

llvm::Value* call_c_library(Ir& ir, std::string_view name, llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Type* scalar = operands[0]->getType()->getScalarType();
  auto* type = llvm::FunctionType::get(
      scalar, llvm::SmallVector<llvm::Type*, 2>(operands.size(), scalar), false);
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  return call_on_lanes(
      ir, module.getOrInsertFunction(cat(name, scalar->isFloatTy() ? "f" : ""), type), operands);
}

llvm::Value* float_extreme(Ir& ir, Op op, llvm::Value* a, llvm::Value* b) {
  const auto is_number = [](llvm::Value* value) {
    const auto* known = llvm::dyn_cast<llvm::Constant>(value);
    const auto* scalar =
        known != nullptr && known->getType()->isVectorTy() ? known->getSplatValue() : known;
    return scalar != nullptr && !scalar->isNaN();
  };
  // This comparison and selection is one instruction, and passes on a NaN in `a`.
  if (is_number(a)) std::swap(a, b);
  llvm::Value* extreme =
      ir.CreateSelect(op == Op::Min ? ir.CreateFCmpOLT(b, a) : ir.CreateFCmpOGT(b, a), b, a);
  return is_number(b) ? extreme : ir.CreateSelect(ir.CreateFCmpUNO(b, b), b, extreme);
}

llvm::Value* float_binary(Ir& ir, Op op, llvm::Value* a, llvm::Value* b) {
  switch (op) {
    case Op::Add: return ir.CreateFAdd(a, b);
    case Op::Sub: return ir.CreateFSub(a, b);
    case Op::Mul: return ir.CreateFMul(a, b);
    case Op::Div: return ir.CreateFDiv(a, b);
    case Op::Mod: return call_c_library(ir, "fmod", {a, b});
    case Op::Min:
    case Op::Max: return float_extreme(ir, op, a, b);
    case Op::Eq: return ir.CreateFCmpOEQ(a, b);
    case Op::Lt: return ir.CreateFCmpOLT(a, b);
    case Op::Le: return ir.CreateFCmpOLE(a, b);
    default: return call_c_library(ir, name_of(op), {a, b});
  }
}

/// Division that never traps, since lanes that do not count may hold anything.
llvm::Value* integer_division(Ir& ir, Op op, DType dtype, bool is_signed, llvm::Value* a,
                              llvm::Value* b) {
  llvm::Type* type = a->getType();
  llvm::Value* zero = llvm::Constant::getNullValue(type);
  llvm::Value* one = ConstantInt::get(type, 1);
  llvm::Value* by_zero = ir.CreateICmpEQ(b, zero);
  llvm::Value* negates = is_signed ? ir.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(type))
                                   : llvm::Constant::getNullValue(by_zero->getType());
  llvm::Value* safe = is_signed ? ir.CreateSelect(ir.CreateOr(by_zero, negates), one, b)
                                : (llvm::isa<llvm::Constant>(b)
                                       ? ir.CreateSelect(by_zero, one, b)
                                       : ir.CreateBinaryIntrinsic(intrinsic::umax, b, one));
  const auto unless = [&](llvm::Value* special, llvm::Value* then, llvm::Value* usual) {
    const auto* known = llvm::dyn_cast<llvm::Constant>(special);
    return known != nullptr && known->isNullValue() ? usual : ir.CreateSelect(special, then, usual);
  };
  llvm::Value* quotient = is_signed ? ir.CreateSDiv(a, safe) : ir.CreateUDiv(a, safe);
  if (is_signed && dtype == DType::Index) {
    quotient =
        ir.CreateAdd(quotient, ir.CreateSExt(ir.CreateICmpSLT(ir.CreateSRem(a, safe), zero), type));
  }
  if (op == Op::Mod) return ir.CreateSub(a, ir.CreateMul(quotient, safe));
  return unless(by_zero, zero, unless(negates, ir.CreateNeg(a), quotient));
}

llvm::Value* integer_shift(Ir& ir, Op op, bool is_signed, llvm::Value* a, llvm::Value* count) {
  llvm::Value* last = ConstantInt::get(a->getType(), a->getType()->getScalarSizeInBits() - 1);
  llvm::Value* too_far = ir.CreateICmpUGT(count, last);
  count = ir.CreateSelect(too_far, last, count);
  if (op == Op::Shr && is_signed) return ir.CreateAShr(a, count);
  llvm::Value* shifted = op == Op::Shl ? ir.CreateShl(a, count) : ir.CreateLShr(a, count);
  return ir.CreateSelect(too_far, llvm::Constant::getNullValue(a->getType()), shifted);
}

llvm::Value* integer_power(Ir& ir, bool is_signed, llvm::Value* base, llvm::Value* exponent) {
  llvm::Type* type = base->getType();
  llvm::Value* zero = llvm::Constant::getNullValue(type);
  llvm::Value* one = ConstantInt::get(type, 1);
  llvm::Value* result = one;
  llvm::Value* square = base;
  for (unsigned bit = 0; bit < type->getScalarSizeInBits(); ++bit) {
    llvm::Value* is_set = ir.CreateICmpNE(ir.CreateAnd(exponent, uint64_t{1} << bit), zero);
    result = ir.CreateMul(result, ir.CreateSelect(is_set, square, one));
    square = ir.CreateMul(square, square);
  }
  if (!is_signed) return result;
  llvm::Value* is_unit =
      ir.CreateICmpEQ(ir.CreateBinaryIntrinsic(intrinsic::abs, base, ir.getFalse()), one);
  return ir.CreateSelect(ir.CreateOr(ir.CreateICmpSGE(exponent, zero), is_unit), result, zero);
}

llvm::Value* integer_binary(Ir& ir, Op op, DType dtype, llvm::Value* a, llvm::Value* b) {
  const bool is_signed = !is_unsigned(dtype);
  switch (op) {
    case Op::Add: return ir.CreateAdd(a, b);
    case Op::Sub: return ir.CreateSub(a, b);
    case Op::Mul: return ir.CreateMul(a, b);
    case Op::Div:
    case Op::Mod: return integer_division(ir, op, dtype, is_signed, a, b);
    case Op::Min:
      return ir.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
    case Op::Max:
      return ir.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case Op::And: return ir.CreateAnd(a, b);
    case Op::Or: return ir.CreateOr(a, b);
    case Op::Xor: return ir.CreateXor(a, b);
    case Op::Shl:
    case Op::Shr: return integer_shift(ir, op, is_signed, a, b);
    case Op::Pow: return integer_power(ir, is_signed, a, b);
    case Op::Eq: return ir.CreateICmpEQ(a, b);
    case Op::Lt: return is_signed ? ir.CreateICmpSLT(a, b) : ir.CreateICmpULT(a, b);
    case Op::Le: return is_signed ? ir.CreateICmpSLE(a, b) : ir.CreateICmpULE(a, b);
    default: TW_UNREACHABLE(name_of(op), " of integers");
  }
}

llvm::Value* emit_unary(Ir& ir, Op op, DType dtype, llvm::Value* a) {
  switch (op) {
    case Op::Neg: return is_float(dtype) ? ir.CreateFNeg(a) : ir.CreateNeg(a);
    case Op::Not: return ir.CreateNot(a);
    case Op::Abs:
      if (is_float(dtype)) return ir.CreateUnaryIntrinsic(intrinsic::fabs, a);
      return is_unsigned(dtype) ? a : ir.CreateBinaryIntrinsic(intrinsic::abs, a, ir.getFalse());
    case Op::Sqrt: return ir.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Op::Floor: return ir.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::Ceil: return ir.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::Round: return ir.CreateUnaryIntrinsic(intrinsic::nearbyint, a);
    case Op::Trunc: return ir.CreateUnaryIntrinsic(intrinsic::trunc, a);
    default: return call_c_library(ir, name_of(op), {a});
  }
}

/// Follows `convert`.
llvm::Value* float_to_integer(Ir& ir, llvm::Value* a, DType to, llvm::Type* result) {
  const int bits = byte_size(to) == 8 || to == DType::U32 ? 64 : 32;
  llvm::Type* through = result->getWithNewBitWidth(bits);
  const auto bound = [&](int power) {
    return ConstantFP::get(a->getType(), std::ldexp(1.0, power));
  };
  llvm::Value* fits =
      ir.CreateFCmpOLT(ir.CreateUnaryIntrinsic(intrinsic::fabs, a), bound(bits - 1));
  llvm::Value* whole =
      ir.CreateSelect(fits, ir.CreateFPToSI(a, through),
                      ConstantInt::get(through, llvm::APInt::getSignedMinValue(bits)));
  if (to != DType::U64) return ir.CreateTrunc(whole, result);
  llvm::Value* upper_half =
      ir.CreateAnd(ir.CreateFCmpOGE(a, bound(63)), ir.CreateFCmpOLT(a, bound(64)));
  return ir.CreateSelect(upper_half, ir.CreateFPToUI(a, result), whole);
}

/// Whether `cast` takes a float that is clamped to small constants to an integer of up to 16 bits.
bool is_saturated_to_short(Expr cast) {
  const auto is_bound = [](Expr clamp, Op op) {
    return clamp.op() == op && is_float(clamp.dtype()) && clamp.arg(1).is_const() &&
           std::abs(clamp.arg(1).value().as_float()) <= UINT16_MAX;
  };
  return is_integer(cast.dtype()) && byte_size(cast.dtype()) <= 2 &&
         is_bound(cast.arg(0), Op::Min) && is_bound(cast.arg(0).arg(0), Op::Max);
}

llvm::Value* emit_cast(Ir& ir, llvm::Value* a, DType from, DType to, llvm::Type* result) {
  llvm::Value* zero = llvm::Constant::getNullValue(a->getType());
  if (to == DType::Bool)
    return is_float(from) ? ir.CreateFCmpUNE(a, zero) : ir.CreateICmpNE(a, zero);
  if (is_float(from))
    return is_float(to) ? ir.CreateFPCast(a, result) : float_to_integer(ir, a, to, result);
  if (!is_float(to)) return ir.CreateIntCast(a, result, !is_unsigned(from));
  return is_unsigned(from) ? ir.CreateUIToFP(a, result) : ir.CreateSIToFP(a, result);
}

}  // namespace

llvm::Type* llvm_type(llvm::LLVMContext& context, DType dtype) {
  TW_ASSERT(dtype != DType::BF16);
  if (dtype == DType::F16) return llvm::Type::getHalfTy(context);
  if (dtype == DType::F32) return llvm::Type::getFloatTy(context);
  if (dtype == DType::F64) return llvm::Type::getDoubleTy(context);
  return llvm::Type::getIntNTy(context, dtype == DType::Bool ? 1 : 8 * byte_size(dtype));
}

llvm::Value* emit_binary(Ir& ir, Op op, DType dtype, llvm::Value* a, llvm::Value* b) {
  return is_float(dtype) ? float_binary(ir, op, a, b) : integer_binary(ir, op, dtype, a, b);
}

llvm::Value* emit_operation(Ir& ir, Expr expr, llvm::ArrayRef<llvm::Value*> operands) {
  const Op op = expr.op();
  const DType from = expr.arg(0).dtype();
  if (from == DType::Index && (op == Op::Div || op == Op::Mod) && provably_le(0, expr.arg(0))) {
    return integer_division(ir, op, from, false, operands[0], operands[1]);
  }
  if (is_binary(op)) return emit_binary(ir, op, from, operands[0], operands[1]);
  if (is_unary(op)) return emit_unary(ir, op, from, operands[0]);
  llvm::Type* result = llvm_type(ir.getContext(), expr.dtype());
  if (operands[0]->getType()->isVectorTy()) result = operands[0]->getType()->getWithNewType(result);
  switch (op) {
    case Op::Cast:
      if (is_saturated_to_short(expr)) {
        // Only NaN is out of range, and every CPU converts that to a number whose low bits are 0.
        llvm::Value* whole = ir.CreateFPToSI(operands[0], result->getWithNewBitWidth(32));
        return ir.CreateTrunc(ir.CreateFreeze(whole), result);
      }
      return emit_cast(ir, operands[0], from, expr.dtype(), result);
    case Op::Bitcast: return ir.CreateBitCast(operands[0], result);
    case Op::Fma: return ir.CreateIntrinsic(intrinsic::fmuladd, {result}, operands);
    default: TW_UNREACHABLE(name_of(op));
  }
}

}  // namespace tw
