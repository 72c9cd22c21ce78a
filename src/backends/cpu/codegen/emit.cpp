#include "backends/cpu/codegen/emit.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>
#include <utility>

#include "backends/cpu/codegen/emit_dots.h"
#include "backends/cpu/codegen/memory_access.h"
#include "backends/cpu/codegen/operations.h"
#include "base/error.h"
#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// A load that a guard turns off reads from an array of zeros, as long as the widest vector.
constexpr int kZeroBytes = 1024;

class Emitter {
 public:
  Emitter(const LoopNest& nest, const Target& target, llvm::Function& function)
      : nest_(nest), target_(target), function_(function), ir_(function.getContext()) {}

  std::vector<Expr> run() {
    ir_.SetInsertPoint(new_block());
    int parameter = 0;
    for (const Buffer& buffer : nest_.buffers) {
      if (buffer.is_parameter()) {
        buffers_.push_back(argument(0, ir_.getPtrTy(), parameter++));
        continue;
      }
      const auto size = static_cast<unsigned>(buffer.size.as_int().value());
      llvm::AllocaInst* local =
          buffer.scope == Scope::Register
              ? ir_.CreateAlloca(register_type(buffer))
              : ir_.CreateAlloca(llvm::ArrayType::get(stored_type(buffer.dtype), size));
      if (buffer.scope == Scope::Stack) local->setAlignment(llvm::Align(64));
      buffers_.push_back(local);
    }
    for (size_t i = 0; i < nest_.scalars.size(); ++i)
      symbols_[nest_.scalars[i]] = argument(1, ir_.getInt64Ty(), i);
    emit(nest_.body);
    ir_.CreateRet(ir_.getInt32(0));
    return std::move(checks_);
  }

  void operator()(const For& loop) {
    llvm::Value* begin = scalar(loop.begin);
    llvm::Value* end = scalar(loop.end);
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    llvm::Value* runs = ir_.CreateICmpSLT(begin, end);
    runs == ir_.getTrue() ? ir_.CreateBr(body) : ir_.CreateCondBr(runs, body, after);
    ir_.SetInsertPoint(body);
    llvm::PHINode* counter = ir_.CreatePHI(ir_.getInt64Ty(), 2);
    counter->addIncoming(begin, before);
    vars_[loop.var] = counter;
    open_loops_.emplace_back(loop.var, before);
    emit(loop.body);
    open_loops_.pop_back();
    llvm::Value* next = ir_.CreateNSWAdd(counter, ir_.getInt64(loop.step));
    counter->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpSLT(next, end), body, after);
    ir_.SetInsertPoint(after);
  }

  void operator()(const If& branch) {
    if (const auto known = branch.condition.as_int())
      return emit(*known != 0 ? branch.if_true : branch.if_false);
    llvm::BasicBlock* yes = new_block();
    llvm::BasicBlock* no = new_block();
    llvm::BasicBlock* after = new_block();
    ir_.CreateCondBr(scalar(branch.condition), yes, no, branch.rarely_true ? unlikely() : nullptr);
    for (const auto& [start, block] :
         {std::pair(yes, &branch.if_true), std::pair(no, &branch.if_false)}) {
      ir_.SetInsertPoint(start);
      emit(*block);
      ir_.CreateBr(after);
    }
    ir_.SetInsertPoint(after);
  }

  void operator()(const Let& let) { vars_[let.var] = scalar(let.value); }

  void operator()(const Assign& assign) {
    const auto& [store, lanes] = assign;
    set_lanes(lanes);
    const Buffer& buffer = nest_.buffers[store.buffer];
    llvm::Value* result = value(store.value, nullptr);
    if (lanes.count > 1) result = broadcast(result);
    if (buffer.scope == Scope::Register) return set_register(store.buffer, result);
    TW_ASSERT(lanes.count == 1 || stride_of(store.offset, kLaneVar) == Expr(1),
              "scattered store at ", store.offset);
    if (buffer.dtype == DType::Bool)
      result = ir_.CreateZExt(result, result->getType()->getWithNewBitWidth(8));
    store_lanes(ir_, result, address(store.buffer, at_lane(store.offset, 0), nullptr),
                active_lanes(nullptr, buffer.scope == Scope::Stack));
  }

  void operator()(const FoldLanes& fold) {
    const Buffer& from = nest_.buffers[fold.from];
    llvm::Value* vector = ir_.CreateLoad(register_type(from), buffers_[fold.from]);
    const auto count = static_cast<int>(*from.size.as_int());
    if (from.dtype == DType::Bool && fold.op == Op::Or) {
      ir_.CreateStore(ir_.CreateIsNotNull(ir_.CreateBitCast(vector, ir_.getIntNTy(count))),
                      buffers_[fold.to]);
      return;
    }
    for (int half = count / 2; half > 0; half /= 2) {
      llvm::Value* low = take_lanes(ir_, vector, 0, half);
      vector = emit_binary(ir_, fold.op, from.dtype, low, take_lanes(ir_, vector, half, half));
    }
    ir_.CreateStore(ir_.CreateExtractElement(vector, uint64_t{0}), buffers_[fold.to]);
  }

  void operator()(const Prefetch& prefetch) {
    const int locality = prefetch.level == Prefetch::Level::First ? 3 : 2;
    // For reading, as data.
    ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                        {address(prefetch.buffer, prefetch.offset, nullptr), ir_.getInt32(0),
                         ir_.getInt32(locality), ir_.getInt32(1)});
  }

  void operator()(const Transpose& copy) {
    llvm::Type* element = stored_type(nest_.buffers[copy.from.buffer].dtype);
    const auto row_of = [&](const Transpose::Square& square, int row) {
      return address(square.buffer, square.offset + row * square.pitch, nullptr);
    };
    std::vector<llvm::Value*> rows(copy.side);
    for (int row = 0; row < copy.side; ++row)
      rows[row] = load_lanes(ir_, element, row_of(copy.from, row), {copy.side, copy.side}, false);
    transpose_rows(ir_, rows);
    for (int row = 0; row < copy.side; ++row)
      store_lanes(ir_, rows[row], row_of(copy.to, row), {copy.side, copy.side});
  }

  void operator()(const Dot& dot) {
    set_lanes(dot.lanes);
    const auto words = [&](Expr operand) {
      llvm::Value* word = value(operand, nullptr);
      return dot.lanes.count > 1 ? broadcast(word) : word;
    };
    llvm::Value* sums = ir_.CreateLoad(register_type(nest_.buffers[dot.sums]), buffers_[dot.sums]);
    llvm::Value* a = words(dot.a);
    set_register(dot.sums, emit_dot(ir_, *dot.instruction, target_, sums, a, words(dot.b)));
  }

  void operator()(const MatrixDot& dot) {
    const auto matrix = [&](const MatrixDot::Words& words) {
      return WordMatrix{address(words.buffer, words.offset, nullptr), words.pitch,
                        words.part_pitch};
    };
    emit_matrix_product(
        ir_, *dot.instruction, target_,
        {matrix(dot.a), matrix(dot.b), matrix(dot.c), dot.words, dot.row_tiles, dot.parts});
  }

  void operator()(const WithMatrixUnit& unit) {
    emit_matrix_setup(ir_, *unit.instruction, target_);
    emit(unit.body);
    emit_matrix_release(ir_, *unit.instruction, target_);
  }

  void operator()(const ExternalCall& call) {
    llvm::SmallVector<llvm::Value*> fields;
    for (const auto& [buffer, offset] : call.addresses)
      fields.push_back(address(buffer, offset, nullptr));
    for (const Expr size : call.sizes) fields.push_back(scalar(size));
    llvm::BasicBlock& entry = function_.getEntryBlock();
    llvm::Value* arguments = llvm::IRBuilder<>(&entry, entry.begin())
                                 .CreateAlloca(ir_.getInt64Ty(), ir_.getInt32(fields.size()));
    for (size_t i = 0; i < fields.size(); ++i)
      ir_.CreateStore(fields[i], ir_.CreateConstGEP1_64(ir_.getInt64Ty(), arguments, i));
    ir_.CreateCall(
        function_.getParent()->getOrInsertFunction(call.function, ir_.getVoidTy(), ir_.getPtrTy()),
        arguments);
    values_.clear();
  }

 private:
  /// The condition under which a guard's arm counts, as one bit or one a lane. Null is "always".
  using Predicate = llvm::Value*;

  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(ir_.getContext(), "", &function_);
  }

  llvm::MDNode* unlikely() {
    return llvm::MDBuilder(ir_.getContext()).createUnlikelyBranchWeights();
  }

  llvm::Value* argument(int array, llvm::Type* type, size_t position) {
    return load_whole(ir_, type, ir_.CreateConstGEP1_64(type, function_.getArg(array), position),
                      true);
  }

  llvm::Type* stored_type(DType dtype) {
    return dtype == DType::Bool ? ir_.getInt8Ty() : llvm_type(ir_.getContext(), dtype);
  }

  llvm::Type* register_type(const Buffer& buffer) {
    llvm::Type* element = llvm_type(ir_.getContext(), buffer.dtype);
    return buffer.size == 1 ? element : llvm::FixedVectorType::get(element, *buffer.size.as_int());
  }

  void emit(const Block& block) {
    values_.clear();
    for (const Stmt& stmt : block) std::visit(*this, stmt.what);
    values_.clear();
  }

  void set_register(int buffer, llvm::Value* content) {
    ir_.CreateStore(content, buffers_[buffer]);
    // Registers change all the time, so only what was read from them is forgotten.
    for (const Expr stale : from_registers_) values_.erase({stale, nullptr});
    from_registers_.clear();
  }

  void set_lanes(const Lanes& lanes) {
    if (lanes.count != lanes_.count || lanes.active != lanes_.active) values_.clear();
    lanes_ = lanes;
  }

  llvm::Value* scalar(Expr expr) { return value(expr, nullptr); }

  llvm::Value* broadcast(llvm::Value* value) {
    return value->getType()->isVectorTy() ? value : ir_.CreateVectorSplat(lanes_.count, value);
  }

  void match_widths(llvm::MutableArrayRef<llvm::Value*> values) {
    if (std::ranges::none_of(values, [](llvm::Value* one) { return one->getType()->isVectorTy(); }))
      return;
    for (llvm::Value*& one : values) one = broadcast(one);
  }

  llvm::Value* both(Predicate a, Predicate b) {
    if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
    std::array<llvm::Value*, 2> operands{a, b};
    match_widths(operands);
    return ir_.CreateAnd(operands[0], operands[1]);
  }

  llvm::Value* active_mask() {
    return value(lt(var(kLaneVar, lanes_.count), lanes_.active), nullptr);
  }

  ActiveLanes active_lanes(Predicate predicate, bool padded) {
    if (predicate == nullptr && padded) return {lanes_.count, lanes_.count};
    if (predicate == nullptr && lanes_.active.is_const())
      return {lanes_.count, static_cast<int>(*lanes_.active.as_int())};
    return {lanes_.count, lanes_.count, broadcast(both(predicate, active_mask()))};
  }

  /// A scalar if the expression is the same in every lane, and otherwise a vector.
  llvm::Value* value(Expr expr, Predicate predicate) {
    if (!expr.has_load() && !expr.has_check()) predicate = nullptr;
    if (const auto found = values_.find({expr, predicate}); found != values_.end())
      return found->second;
    llvm::Value* result = compute(expr, predicate);
    values_[{expr, predicate}] = result;
    if (reads_register(expr)) from_registers_.push_back(expr);
    return result;
  }

  bool reads_register(Expr expr) {
    if (!expr.has_load()) return false;
    if (expr.op() == Op::Load && nest_.buffers[expr.id()].scope == Scope::Register) return true;
    if (const auto found = reads_register_.find(expr); found != reads_register_.end())
      return found->second;
    const bool reads =
        std::ranges::any_of(expr.args(), [&](Expr arg) { return reads_register(arg); });
    return reads_register_[expr] = reads;
  }

  llvm::Value* compute(Expr expr, Predicate predicate) {
    switch (expr.op()) {
      case Op::Const: {
        llvm::Type* type = llvm_type(ir_.getContext(), expr.dtype());
        if (is_float(expr.dtype())) return llvm::ConstantFP::get(type, expr.value().as_float());
        return llvm::ConstantInt::get(type, expr.value().as_int(), !is_unsigned(expr.dtype()));
      }
      case Op::Symbol: return symbols_.at(expr);
      case Op::Var: return expr.id() == kLaneVar ? lane_numbers() : vars_[expr.id()];
      case Op::Load: return read(expr, predicate);
      case Op::Select:
      case Op::Guard: return choice(expr, predicate);
      case Op::CheckedIndex:
      case Op::CheckedDivisor: return checked(expr, predicate);
      default: break;
    }
    if (llvm::BasicBlock* earlier = place_to_hoist(expr)) return value_at_end_of(earlier, expr);
    llvm::SmallVector<llvm::Value*, 3> operands;
    for (const Expr arg : expr.args()) operands.push_back(value(arg, predicate));
    match_widths(operands);
    return emit_operation(ir_, expr, operands);
  }

  /// LLVM moves all arithmetic out of loops but a division by a variable, which it fears may trap.
  llvm::BasicBlock* place_to_hoist(Expr expr) const {
    const bool divides = (expr.op() == Op::Div || expr.op() == Op::Mod) && !expr.arg(1).is_const();
    if (!divides || expr.has_load() || expr.has_check()) return nullptr;
    for (const auto& [variable, before] : open_loops_) {
      if ((expr.vars() >> variable) == 0) return before;
    }
    return nullptr;
  }

  llvm::Value* value_at_end_of(llvm::BasicBlock* block, Expr expr) {
    const llvm::IRBuilderBase::InsertPointGuard resume(ir_);
    ir_.SetInsertPoint(block->getTerminator());
    auto loops = std::exchange(open_loops_, {});
    auto values = std::exchange(values_, {});
    llvm::Value* result = scalar(expr);
    open_loops_ = std::move(loops);
    values_ = std::move(values);
    return result;
  }

  llvm::Value* lane_numbers() {
    llvm::SmallVector<llvm::Constant*> numbers;
    for (int lane = 0; lane < lanes_.count; ++lane) numbers.push_back(ir_.getInt64(lane));
    return llvm::ConstantVector::get(numbers);
  }

  llvm::Value* choice(Expr expr, Predicate predicate) {
    llvm::Value* condition = value(expr.arg(0), predicate);
    const auto arm = [&](int position) {
      const Expr chosen = expr.arg(position);
      if (expr.op() != Op::Guard || (!chosen.has_load() && !chosen.has_check()))
        return value(chosen, predicate);
      return value(chosen, both(predicate, position == 1 ? condition : ir_.CreateNot(condition)));
    };
    std::array<llvm::Value*, 2> arms{arm(1), arm(2)};
    // A load that is turned off gives zeros already.
    const Expr taken = expr.arg(1);
    if (expr.op() == Op::Guard && taken.op() == Op::Load &&
        nest_.buffers[taken.id()].is_parameter() && expr.arg(2) == Expr(expr.dtype(), {}) &&
        (arms[0]->getType()->isVectorTy() || !condition->getType()->isVectorTy())) {
      return arms[0];
    }
    if (condition->getType()->isVectorTy()) arms[0] = broadcast(arms[0]);
    match_widths(arms);
    return ir_.CreateSelect(condition, arms[0], arms[1]);
  }

  /// Adds the terms of outer loops first, so that each loop pays only for its own.
  llvm::Value* address(int buffer, Expr offset, Predicate predicate) {
    std::array<Polynomial, kMaxVars + 2> by_depth;
    const Polynomial sum(offset);
    for (const Term& term : sum.terms())
      by_depth[term.atoms.empty() ? kMaxVars + 1 : std::bit_width(term.vars())].add(term);
    llvm::Value* pointer = buffers_[buffer];
    for (const Polynomial& part : by_depth) {
      if (part.terms().empty()) continue;
      pointer = ir_.CreateGEP(stored_type(nest_.buffers[buffer].dtype), pointer,
                              value(part.to_expr(), predicate));
    }
    return pointer;
  }

  llvm::Value* zeros() {
    llvm::Module& module = *function_.getParent();
    auto* type = llvm::ArrayType::get(ir_.getInt8Ty(), kZeroBytes);
    return module.getOrInsertGlobal("zeros", type, [&] {
      auto* global = new llvm::GlobalVariable(module, type, true, llvm::GlobalValue::PrivateLinkage,
                                              llvm::Constant::getNullValue(type), "zeros");
      global->setAlignment(llvm::Align(64));
      return global;
    });
  }

  llvm::Value* read(Expr load, Predicate predicate) {
    const Buffer& buffer = nest_.buffers[load.id()];
    if (buffer.scope == Scope::Register)
      return ir_.CreateLoad(register_type(buffer), buffers_[load.id()]);
    llvm::Value* stored = read_memory(load, predicate);
    if (buffer.dtype != DType::Bool) return stored;
    return ir_.CreateICmpNE(stored, llvm::Constant::getNullValue(stored->getType()));
  }

  llvm::Value* read_memory(Expr load, Predicate predicate) {
    const int index = load.id();
    const Expr offset = load.arg(0);
    const Buffer& buffer = nest_.buffers[index];
    llvm::Type* element = stored_type(load.dtype());
    const int elements_in_word = byte_size(load.dtype()) / byte_size(buffer.dtype);
    const bool invariant = buffer.scope == Scope::Input || buffer.scope == Scope::Weights;
    const bool varies = predicate != nullptr && predicate->getType()->isVectorTy();
    const auto safe_address = [&](Expr position) {
      llvm::Value* pointer = address(index, position, predicate);
      return predicate == nullptr ? pointer : ir_.CreateSelect(predicate, pointer, zeros());
    };
    if (!varies && !offset.uses_var(kLaneVar))
      return load_whole(ir_, element, safe_address(offset), invariant);

    const bool consecutive = stride_of(offset, kLaneVar) == Expr(elements_in_word) &&
                             !(varies && (offset.has_load() || offset.has_check()));
    if (consecutive && varies) {
      return load_lanes(ir_, element, address(index, at_lane(offset, 0), nullptr),
                        active_lanes(predicate, false), false);
    }
    if (consecutive)
      return load_lanes(ir_, element, safe_address(at_lane(offset, 0)),
                        active_lanes(nullptr, buffer.padded), invariant);

    if (const auto stride = stride_of(offset, kLaneVar);
        !varies && elements_in_word == 1 && stride && is_zero_or_one(*stride)) {
      // An axis that may be broadcast: read a scalar and, where the stride is 1, a vector.
      llvm::Value* moves = ir_.CreateIsNotNull(scalar(*stride));
      llvm::Value* first = safe_address(at_lane(offset, 0));
      llvm::Value* vector = load_lanes(ir_, element, ir_.CreateSelect(moves, first, zeros()),
                                       active_lanes(nullptr, false), invariant);
      return ir_.CreateSelect(moves, vector, broadcast(load_whole(ir_, element, first, invariant)));
    }

    auto* type = llvm::FixedVectorType::get(element, lanes_.count);
    llvm::Value* gathered = llvm::Constant::getNullValue(type);
    if (varies || !lanes_.active.is_const() || offset.has_check()) {
      llvm::Value* addresses = ir_.CreateGEP(stored_type(buffer.dtype), buffers_[index],
                                             broadcast(value(offset, predicate)));
      return ir_.CreateMaskedGather(type, addresses, llvm::Align(1),
                                    broadcast(both(predicate, active_mask())), gathered);
    }
    // Offsets that come from data are computed once, as a vector. Lane by lane, their comparisons
    // would become branches that cannot be predicted.
    const bool from_data =
        predicate == nullptr &&
        std::ranges::any_of(loads_in(offset), [](Expr read) { return read.uses_var(kLaneVar); });
    for (int lane = 0; lane < *lanes_.active.as_int(); ++lane) {
      llvm::Value* pointer =
          from_data ? ir_.CreateGEP(stored_type(buffer.dtype), buffers_[index],
                                    ir_.CreateExtractElement(value(offset, nullptr), lane))
                    : safe_address(at_lane(offset, lane));
      gathered =
          ir_.CreateInsertElement(gathered, load_whole(ir_, element, pointer, invariant), lane);
    }
    return gathered;
  }

  llvm::Value* checked(Expr check, Predicate predicate) {
    const bool is_index = check.op() == Op::CheckedIndex;
    const Expr operand = check.arg(0);
    const Expr fails =
        is_index ? lt(operand, check.arg(1)) | ge(operand, check.arg(2)) : eq(operand, 0);
    llvm::Value* result = value(operand, predicate);
    llvm::Value* failed = both(predicate, value(fails, predicate));
    const bool varies = failed->getType()->isVectorTy();
    if (varies)
      failed = ir_.CreateBitCast(both(failed, active_mask()), ir_.getIntNTy(lanes_.count));
    llvm::BasicBlock* report = new_block();
    llvm::BasicBlock* go_on = new_block();
    ir_.CreateCondBr(ir_.CreateIsNotNull(failed), report, go_on, unlikely());

    ir_.SetInsertPoint(report);
    const auto before_report = values_;
    const std::array<Expr, 4> fault = {cast(DType::Index, operand), is_index ? check.arg(1) : 0,
                                       is_index ? check.arg(2) : 0, check.args().back()};
    for (size_t field = 0; field < fault.size(); ++field) {
      llvm::Value* detail = value(fault[field], predicate);
      if (detail->getType()->isVectorTy()) {
        llvm::Value* lane =
            varies ? ir_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, failed, ir_.getTrue())
                   : ir_.getInt32(0);
        detail = ir_.CreateExtractElement(detail, lane);
      }
      ir_.CreateStore(detail, ir_.CreateConstGEP1_64(ir_.getInt64Ty(), function_.getArg(2), field));
    }
    checks_.push_back(check);
    ir_.CreateRet(ir_.getInt32(checks_.size()));
    values_ = before_report;
    ir_.SetInsertPoint(go_on);
    return result;
  }

  using Key = std::pair<Expr, Predicate>;
  struct KeyHash {
    size_t operator()(const Key& key) const {
      return key.first.hash() ^ std::hash<Predicate>()(key.second);
    }
  };

  const LoopNest& nest_;
  const Target& target_;
  llvm::Function& function_;
  llvm::IRBuilder<> ir_;
  std::vector<llvm::Value*> buffers_;
  std::unordered_map<Expr, llvm::Value*> symbols_;
  std::array<llvm::Value*, kMaxVars> vars_{};
  /// Each enclosing loop's variable, and the block that enters it. Inner variables have higher
  /// numbers.
  std::vector<std::pair<int, llvm::BasicBlock*>> open_loops_;
  std::vector<Expr> checks_;
  Lanes lanes_;
  /// What the current run of statements has computed. Memory is written once before it is read, so
  /// only registers make an entry stale.
  std::unordered_map<Key, llvm::Value*, KeyHash> values_;
  std::vector<Expr> from_registers_;
  std::unordered_map<Expr, bool> reads_register_;
};

}  // namespace

std::vector<Expr> emit_kernel(const LoopNest& nest, const Target& target, const std::string& name,
                              llvm::Module& module) {
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  auto* type = llvm::FunctionType::get(llvm::Type::getInt32Ty(module.getContext()),
                                       {pointer, pointer, pointer}, false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  function->addFnAttr("prefer-vector-width", cat(8 * target.vector_bytes));
  function->addFnAttr("min-legal-vector-width", cat(8 * target.vector_bytes));
  return Emitter(nest, target, *function).run();
}

}  // namespace tw
