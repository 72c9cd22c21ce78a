#include "backends/cpu/codegen/memory_access.h"

#include <bit>

namespace tw {
namespace {

/// Callers' tensors and constants in mapped files can lie anywhere.
const llvm::Align kAnyAlignment(1);

int lane_count(llvm::Value* vector) {
  return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
}

/// The widest power of two that is left of `total` lanes after `done`.
int next_piece(int done, int total) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(total - done)));
}

}  // namespace

llvm::Value* load_whole(llvm::IRBuilder<>& ir, llvm::Type* type, llvm::Value* address,
                        bool invariant) {
  llvm::LoadInst* read = ir.CreateAlignedLoad(type, address, kAnyAlignment);
  if (invariant)
    read->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir.getContext(), {}));
  return read;
}

llvm::Value* take_lanes(llvm::IRBuilder<>& ir, llvm::Value* vector, int first, int count) {
  const int have = lane_count(vector);
  if (first == 0 && count == have) return vector;
  llvm::SmallVector<int> picks;
  for (int lane = first; lane < first + count; ++lane)
    picks.push_back(lane >= 0 && lane < have ? lane : have);
  return ir.CreateShuffleVector(vector, llvm::Constant::getNullValue(vector->getType()), picks);
}

// Each round exchanges one bit of the row's number with the same bit of the lane's.
void transpose_rows(llvm::IRBuilder<>& ir, std::vector<llvm::Value*>& rows) {
  const int side = static_cast<int>(rows.size());
  for (int bit = 1; bit < side; bit *= 2) {
    llvm::SmallVector<int> low;
    llvm::SmallVector<int> high;
    for (int lane = 0; lane < side; ++lane) {
      low.push_back((lane & bit) == 0 ? lane : side + lane - bit);
      high.push_back(low.back() + bit);
    }
    for (int row = 0; row < side; ++row) {
      if ((row & bit) != 0) continue;
      llvm::Value* first = rows[row];
      rows[row] = ir.CreateShuffleVector(first, rows[row + bit], low);
      rows[row + bit] = ir.CreateShuffleVector(first, rows[row + bit], high);
    }
  }
}

llvm::Value* load_lanes(llvm::IRBuilder<>& ir, llvm::Type* element, llvm::Value* address,
                        ActiveLanes lanes, bool invariant) {
  auto* type = llvm::FixedVectorType::get(element, lanes.count);
  if (lanes.mask != nullptr) {
    return ir.CreateMaskedLoad(type, address, kAnyAlignment, lanes.mask,
                               llvm::Constant::getNullValue(type));
  }
  // A length known in advance is a few plain accesses, which are quicker than a masked one.
  llvm::Value* result = nullptr;
  for (int done = 0; done < lanes.first;) {
    const int width = next_piece(done, lanes.first);
    llvm::Value* piece = load_whole(ir, llvm::FixedVectorType::get(element, width),
                                    ir.CreateConstGEP1_32(element, address, done), invariant);
    piece = take_lanes(ir, piece, -done, lanes.count);
    llvm::SmallVector<int> picks;
    for (int lane = 0; lane < lanes.count; ++lane)
      picks.push_back(lane < done ? lane : lanes.count + lane);
    result = done == 0 ? piece : ir.CreateShuffleVector(result, piece, picks);
    done += width;
  }
  return result;
}

void store_lanes(llvm::IRBuilder<>& ir, llvm::Value* value, llvm::Value* address,
                 ActiveLanes lanes) {
  if (!value->getType()->isVectorTy()) {
    ir.CreateAlignedStore(value, address, kAnyAlignment);
    return;
  }
  if (lanes.mask != nullptr) {
    ir.CreateMaskedStore(value, address, kAnyAlignment, lanes.mask);
    return;
  }
  for (int done = 0; done < lanes.first;) {
    const int width = next_piece(done, lanes.first);
    ir.CreateAlignedStore(take_lanes(ir, value, done, width),
                          ir.CreateConstGEP1_32(value->getType()->getScalarType(), address, done),
                          kAnyAlignment);
    done += width;
  }
}

}  // namespace tw
