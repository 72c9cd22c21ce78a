#include "backends/cpu/codegen/emit_dots.h"

#include <llvm/IR/Module.h>

#include <array>
#include <memory>

#include "backends/cpu/codegen/memory_access.h"
#include "base/function_ref.h"
#include "base/text.h"
#include "kernel/choose_dots.h"

namespace tw {
namespace {

using Builder = llvm::IRBuilder<>;

llvm::Value* call_intrinsic(Builder& ir, const std::string& name, llvm::Type* result,
                            llvm::ArrayRef<llvm::Value*> operands) {
  llvm::SmallVector<llvm::Type*, 4> types;
  for (const llvm::Value* operand : operands) types.push_back(operand->getType());
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  return ir.CreateCall(
      module.getOrInsertFunction("llvm." + name, llvm::FunctionType::get(result, types, false)),
      operands);
}

/// The same bits, as a vector of `element`.
llvm::Value* as_vector_of(Builder& ir, llvm::Type* element, llvm::Value* value) {
  const auto count = value->getType()->getPrimitiveSizeInBits() / element->getScalarSizeInBits();
  return ir.CreateBitCast(value, llvm::FixedVectorType::get(element, count));
}

llvm::Type* sum_type(Builder& ir, const DotInstruction& dot, int lanes) {
  return llvm::FixedVectorType::get(is_float(dot.a) ? ir.getFloatTy() : ir.getInt32Ty(), lanes);
}

llvm::Value* portable_dot(Builder& ir, const DotInstruction& dot, llvm::Value* sums, llvm::Value* a,
                          llvm::Value* b) {
  const int share = 32 / dot.interleave;
  for (int term = 0; term < dot.interleave; ++term) {
    const auto element = [&](llvm::Value* word, DType dtype) {
      llvm::Value* top = ir.CreateShl(word, 32 - (term + 1) * share);
      if (is_float(dtype)) return ir.CreateBitCast(ir.CreateAnd(top, 0xffff0000), sums->getType());
      const int below = 32 - 8 * byte_size(dtype);
      return is_unsigned(dtype) ? ir.CreateLShr(top, below) : ir.CreateAShr(top, below);
    };
    llvm::Value* left = element(a, dot.a);
    llvm::Value* right = element(b, dot.b);
    sums = is_float(dot.a) ? ir.CreateFAdd(sums, ir.CreateFMul(left, right))
                           : ir.CreateAdd(sums, ir.CreateMul(left, right));
  }
  return sums;
}

/// All three fill one register.
llvm::Value* native_dot(Builder& ir, const DotInstruction& dot, llvm::Value* sums, llvm::Value* a,
                        llvm::Value* b) {
  llvm::Type* type = sums->getType();
  const auto bits = type->getPrimitiveSizeInBits().getFixedValue();
  if (dot.name == "vpdpbusd") {
    // The unsigned operand comes first.
    if (dot.b == DType::U8) std::swap(a, b);
    return call_intrinsic(ir, cat("x86.avx512.vpdpbusd.", bits), type, {sums, a, b});
  }
  llvm::Type* element = is_float(dot.a) ? ir.getBFloatTy() : ir.getIntNTy(32 / dot.interleave);
  a = as_vector_of(ir, element, a);
  b = as_vector_of(ir, element, b);
  if (is_float(dot.a))
    return call_intrinsic(ir, cat("x86.avx512bf16.dpbf16ps.", bits), type, {sums, a, b});
  // x86's two multiplications that add neighbouring pairs, each by the width of its registers.
  const auto add_pairs = [&](std::array<const char*, 3> names, llvm::Type* result, llvm::Value* x,
                             llvm::Value* y) {
    return call_intrinsic(ir, cat("x86.", names[bits / 256]), result, {x, y});
  };
  if (dot.name == "vpmaddubsw") {
    llvm::Type* shorts = llvm::FixedVectorType::get(ir.getInt16Ty(), bits / 16);
    a = add_pairs({"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"}, shorts, b,
                  a);
    b = llvm::ConstantInt::get(shorts, 1);
  } else if (dot.interleave == 4) {
    return call_intrinsic(ir, cat("aarch64.neon.", dot.name, ".v4i32.v16i8"), type, {sums, a, b});
  } else if (dot.b == DType::I8) {
    b = ir.CreateAShr(b, 8);
  }
  if (dot.feature.starts_with("x86")) {
    return ir.CreateAdd(
        sums, add_pairs({"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"}, type, a, b));
  }
  const auto half = [&](int first) {
    return call_intrinsic(ir, "aarch64.neon.smull.v4i32", type,
                          {take_lanes(ir, a, first, 4), take_lanes(ir, b, first, 4)});
  };
  return ir.CreateAdd(sums,
                      call_intrinsic(ir, "aarch64.neon.addp.v4i32", type, {half(0), half(4)}));
}

/// A loop of at least one iteration.
void count_to(Builder& ir, int64_t end, int64_t step, FunctionRef<void(llvm::Value*)> body) {
  llvm::BasicBlock* before = ir.GetInsertBlock();
  llvm::BasicBlock* inside = llvm::BasicBlock::Create(ir.getContext(), "", before->getParent());
  ir.CreateBr(inside);
  ir.SetInsertPoint(inside);
  llvm::PHINode* counter = ir.CreatePHI(ir.getInt64Ty(), 2);
  counter->addIncoming(ir.getInt64(0), before);
  body(counter);
  llvm::Value* next = ir.CreateNSWAdd(counter, ir.getInt64(step));
  counter->addIncoming(next, ir.GetInsertBlock());
  llvm::BasicBlock* after = llvm::BasicBlock::Create(ir.getContext(), "", before->getParent());
  ir.CreateCondBr(ir.CreateICmpSLT(next, ir.getInt64(end)), inside, after);
  ir.SetInsertPoint(after);
}

llvm::Value* advanced(Builder& ir, llvm::Value* address, llvm::Value* count, int64_t words) {
  return ir.CreateGEP(ir.getInt32Ty(), address, ir.CreateMul(count, ir.getInt64(words)));
}

/// The tile registers of a matrix unit, by number: those of C, of A, and then of B. Every tile is
/// square, in words.
class TileRegisters {
 public:
  TileRegisters(Builder& builder, const DotInstruction& instruction)
      : ir(builder), dot(instruction) {}
  virtual ~TileRegisters() = default;

  virtual void zero(int tile) = 0;
  virtual void load(int tile, llvm::Value* address, int64_t pitch) = 0;
  virtual void store(int tile, llvm::Value* address, int64_t pitch) = 0;
  virtual void multiply_add(int c, int a, int b) = 0;

 protected:
  Builder& ir;
  const DotInstruction& dot;
};

class AmxTiles final : public TileRegisters {
 public:
  using TileRegisters::TileRegisters;

  void zero(int tile) override { call("tilezero", {ir.getInt8(tile)}); }
  void load(int tile, llvm::Value* address, int64_t pitch) override {
    call("tileloadd64", {ir.getInt8(tile), address, ir.getInt64(4 * pitch)});
  }
  void store(int tile, llvm::Value* address, int64_t pitch) override {
    call("tilestored64", {ir.getInt8(tile), address, ir.getInt64(4 * pitch)});
  }
  void multiply_add(int c, int a, int b) override {
    call(dot.name, {ir.getInt8(c), ir.getInt8(a), ir.getInt8(b)});
  }

 private:
  void call(std::string_view name, llvm::ArrayRef<llvm::Value*> operands) {
    call_intrinsic(ir, cat("x86.", name), ir.getVoidTy(), operands);
  }
};

/// Tiles as local arrays of rows, and one to spare.
class LocalTiles : public TileRegisters {
 public:
  LocalTiles(Builder& builder, const DotInstruction& instruction)
      : TileRegisters(builder, instruction),
        row_(llvm::FixedVectorType::get(ir.getInt32Ty(), dot.columns)) {
    llvm::BasicBlock& entry = ir.GetInsertBlock()->getParent()->getEntryBlock();
    Builder at_entry(&entry, entry.begin());
    for (int tile = 0; tile < dot.tiles * (dot.tiles + 2) + 1; ++tile)
      tiles_.push_back(at_entry.CreateAlloca(whole_type()));
  }

  void zero(int tile) override {
    ir.CreateStore(llvm::Constant::getNullValue(whole_type()), tiles_[tile]);
  }

 protected:
  [[nodiscard]] llvm::Type* whole_type() const {
    return llvm::FixedVectorType::get(ir.getInt32Ty(), dot.rows * dot.columns);
  }

  llvm::Type* row_;
  std::vector<llvm::Value*> tiles_;
};

/// A tile of two rows is one vector register.
class NeonTiles final : public LocalTiles {
 public:
  using LocalTiles::LocalTiles;

  void load(int tile, llvm::Value* address, int64_t pitch) override {
    const auto row = [&](int number) {
      return take_lanes(
          ir, load_whole(ir, row_, advanced(ir, address, ir.getInt64(number), pitch), false), 0, 4);
    };
    // The instruction wants the two words of each column of B side by side.
    const bool is_b = tile >= dot.tiles * (dot.tiles + 1);
    const std::array order = is_b ? std::array{0, 4, 1, 5} : std::array{0, 1, 4, 5};
    llvm::Value* first = row(0);
    ir.CreateStore(ir.CreateShuffleVector(first, row(1), order), tiles_[tile]);
  }
  void store(int tile, llvm::Value* address, int64_t pitch) override {
    for (int row = 0; row < 2; ++row) {
      store_lanes(ir, take_lanes(ir, value(tile), 2 * row, 2),
                  advanced(ir, address, ir.getInt64(row), pitch), {2, 2});
    }
  }
  void multiply_add(int c, int a, int b) override {
    ir.CreateStore(call_intrinsic(ir, cat("aarch64.neon.", dot.name, ".v4i32.v16i8"), whole_type(),
                                  {value(c), as_vector_of(ir, ir.getInt8Ty(), value(a)),
                                   as_vector_of(ir, ir.getInt8Ty(), value(b))}),
                   tiles_[c]);
  }

 private:
  llvm::Value* value(int tile) { return ir.CreateLoad(whole_type(), tiles_[tile]); }
};

class EmulatedTiles final : public LocalTiles {
 public:
  using LocalTiles::LocalTiles;

  void load(int tile, llvm::Value* address, int64_t pitch) override {
    copy(address, pitch, tiles_[tile], dot.columns);
  }
  void store(int tile, llvm::Value* address, int64_t pitch) override {
    copy(tiles_[tile], dot.columns, address, pitch);
  }
  /// As AMX does, it sums an instruction's products by themselves, and then adds them to C.
  void multiply_add(int c, int a, int b) override {
    const int products = static_cast<int>(tiles_.size()) - 1;
    zero(products);
    count_to(ir, int64_t{dot.rows} * dot.words, 1, [&](llvm::Value* position) {
      llvm::Value* words = ir.getInt64(dot.words);
      llvm::Value* sums =
          advanced(ir, tiles_[products], ir.CreateUDiv(position, words), dot.columns);
      llvm::Value* left =
          load_whole(ir, ir.getInt32Ty(), advanced(ir, tiles_[a], position, 1), false);
      llvm::Value* right = advanced(ir, tiles_[b], ir.CreateURem(position, words), dot.columns);
      store_row(
          portable_dot(ir, dot, load_whole(ir, sum_type(ir, dot, dot.columns), sums, false),
                       ir.CreateVectorSplat(dot.columns, left), load_whole(ir, row_, right, false)),
          sums);
    });
    count_to(ir, dot.rows, 1, [&](llvm::Value* row) {
      const auto sums = [&](int tile) {
        return load_whole(ir, sum_type(ir, dot, dot.columns),
                          advanced(ir, tiles_[tile], row, dot.columns), false);
      };
      store_row(ir.CreateBinOp(is_float(dot.a) ? llvm::Instruction::FAdd : llvm::Instruction::Add,
                               sums(c), sums(products)),
                advanced(ir, tiles_[c], row, dot.columns));
    });
  }

 private:
  void store_row(llvm::Value* row, llvm::Value* address) {
    store_lanes(ir, row, address, {dot.columns, dot.columns});
  }
  void copy(llvm::Value* from, int64_t from_pitch, llvm::Value* to, int64_t to_pitch) {
    count_to(ir, dot.rows, 1, [&](llvm::Value* row) {
      store_row(load_whole(ir, row_, advanced(ir, from, row, from_pitch), false),
                advanced(ir, to, row, to_pitch));
    });
  }
};

bool is_amx(const DotInstruction& dot, const Target& target) {
  return dot.feature.starts_with("amx") && !target.emulates_dots;
}

std::unique_ptr<TileRegisters> registers_for(Builder& ir, const DotInstruction& dot,
                                             const Target& target) {
  if (target.emulates_dots) return std::make_unique<EmulatedTiles>(ir, dot);
  if (is_amx(dot, target)) return std::make_unique<AmxTiles>(ir, dot);
  return std::make_unique<NeonTiles>(ir, dot);
}

/// The parts of A and B that are multiplied. Small products come first, so a factor of one gives
/// the other back exactly, and each pair shares a part with the last, which stays in its tiles.
constexpr std::array<std::pair<int, int>, kFloatProducts> kPartPairs = {
    {{2, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}, {0, 0}}};

}  // namespace

llvm::Value* emit_dot(Builder& ir, const DotInstruction& dot, const Target& target,
                      llvm::Value* sums, llvm::Value* a, llvm::Value* b) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(sums->getType());
  if (target.emulates_dots || vector == nullptr) return portable_dot(ir, dot, sums, a, b);
  const auto filled = [&](llvm::Value* value) {
    return take_lanes(ir, value, 0, target.float_lanes());
  };
  return take_lanes(ir, native_dot(ir, dot, filled(sums), filled(a), filled(b)), 0,
                    static_cast<int>(vector->getNumElements()));
}

void emit_matrix_product(Builder& ir, const DotInstruction& dot, const Target& target,
                         const MatrixOperands& operands) {
  const std::unique_ptr<TileRegisters> tiles = registers_for(ir, dot, target);
  const WordMatrix& a = operands.a;
  const WordMatrix& b = operands.b;
  const WordMatrix& c = operands.c;
  const int first_a = dot.tiles * dot.tiles;
  const int first_b = first_a + dot.tiles;
  const auto for_results = [&](FunctionRef<void(int tile, int row, int column)> body) {
    for (int tile = 0; tile < operands.row_tiles * dot.tiles; ++tile)
      body(tile, tile / dot.tiles, tile % dot.tiles);
  };
  const auto tile_at = [&](llvm::Value* address, const WordMatrix& matrix, int part, int row,
                           int column) {
    const int64_t words = part * matrix.part_pitch + int64_t{row} * dot.rows * matrix.pitch +
                          int64_t{column} * dot.columns;
    return advanced(ir, address, ir.getInt64(1), words);
  };

  for_results([&](int tile, int, int) { tiles->zero(tile); });
  count_to(ir, operands.words, dot.words, [&](llvm::Value* word) {
    llvm::Value* a_step = advanced(ir, a.address, word, 1);
    llvm::Value* b_step = advanced(ir, b.address, word, b.pitch);
    std::pair<int, int> loaded = {-1, -1};
    for (const auto& parts : std::span(kPartPairs).last(operands.parts > 1 ? kFloatProducts : 1)) {
      // Each tile is loaded just before its first use, so that loads overlap the products.
      for_results([&](int tile, int row, int column) {
        if (column == 0 && parts.first != loaded.first)
          tiles->load(first_a + row, tile_at(a_step, a, parts.first, row, 0), a.pitch);
        if (row == 0 && parts.second != loaded.second)
          tiles->load(first_b + column, tile_at(b_step, b, parts.second, 0, column), b.pitch);
        tiles->multiply_add(tile, first_a + row, first_b + column);
      });
      loaded = parts;
    }
  });
  for_results([&](int tile, int row, int column) {
    tiles->store(tile, tile_at(c.address, c, 0, row, column), c.pitch);
  });
}

void emit_matrix_setup(Builder& ir, const DotInstruction& dot, const Target& target) {
  if (!is_amx(dot, target)) return;
  // Palette 1, then the bytes in a row of each tile as 16-bit numbers, then each tile's rows.
  constexpr size_t kFirstWidth = 16;
  constexpr size_t kFirstHeight = 48;
  constexpr size_t kTiles = 8;
  std::array<uint8_t, 64> config = {1};
  for (size_t tile = 0; tile < kTiles; ++tile) {
    config[kFirstWidth + 2 * tile] = 4 * dot.columns;
    config[kFirstHeight + tile] = dot.rows;
  }
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  llvm::Constant* bytes = llvm::ConstantDataArray::get(ir.getContext(), config);
  llvm::Value* stored = module.getOrInsertGlobal("tile_config", bytes->getType(), [&] {
    return new llvm::GlobalVariable(module, bytes->getType(), true,
                                    llvm::GlobalValue::PrivateLinkage, bytes, "tile_config");
  });
  call_intrinsic(ir, "x86.ldtilecfg", ir.getVoidTy(), {stored});
}

void emit_matrix_release(Builder& ir, const DotInstruction& dot, const Target& target) {
  if (is_amx(dot, target)) call_intrinsic(ir, "x86.tilerelease", ir.getVoidTy(), {});
}

}  // namespace tw
