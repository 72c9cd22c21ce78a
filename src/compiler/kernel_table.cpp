#include "compiler/kernel_table.h"

#include <algorithm>

#include "base/file_mappings.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/choose_dots.h"
#include "kernel/tiling.h"

namespace tw {
namespace {

/// For each buffer, the distinct offsets at which it is written or, failing that, read.
std::vector<std::vector<Expr>> offsets_by_buffer(const Kernel& kernel) {
  std::vector<std::vector<Expr>> offsets(kernel.buffers.size());
  const auto add = [&](int buffer, Expr offset) {
    if (std::ranges::count(offsets[buffer], offset) == 0) offsets[buffer].push_back(offset);
  };
  for (const Stage& stage : kernel.stages) {
    for (const Store& store : stage.stores) add(store.buffer, store.offset);
    for (const Expr read : stage.reads) {
      if (kernel.buffers[read.id()].scope <= Scope::Weights) add(read.id(), read.arg(0));
    }
  }
  return offsets;
}

}  // namespace

int KernelTable::add(Kernel kernel) {
  const auto [entry, added] = numbers_.try_emplace(std::move(kernel), tiled_.size());
  if (added) {
    sources_.push_back(&entry->first);
    tiled_.push_back(tiler_(entry->first));
    std::vector<bool>& used = used_buffers_.emplace_back();
    for (const auto& offsets : offsets_by_buffer(tiled_.back().kernel))
      used.push_back(!offsets.empty());
  }
  return entry->second;
}

const Tensor* KernelTable::find_packed(const Packing& packing, const Tensor& weights,
                                       int64_t first) const {
  const auto [begin, end] = packed_.equal_range({weights.data(), first});
  for (auto entry = begin; entry != end; ++entry) {
    if (entry->second.packing == &packing || entry->second.packing->layout == packing.layout)
      return &entry->second.packed;
  }
  return nullptr;
}

Tensor KernelTable::packed(int number, const Tensor& weights, int64_t first) {
  const Packing& packing = tiled_[number].packing.value();
  const Tensor* found = find_packed(packing, weights, first);
  if (found != nullptr) return *found;
  for (const KernelTable* lender : lenders_) {
    if (found == nullptr) found = lender->find_packed(packing, weights, first);
  }
  const Tensor packed = found != nullptr ? *found : pack(packing.layout, weights, first);
  drop_mapped_pages(weights.data());
  packed_.insert({{weights.data(), first}, {&packing, weights, packed}});
  return packed;
}

DotSet KernelTable::dots() const {
  DotSet used;
  for (const TiledKernel& tiled : tiled_) {
    for (const DotInstruction* dot : {tiled.kernel.stages[0].dot, tiled.kernel.stages[0].matrix}) {
      if (dot != nullptr) used.add(*dot);
    }
  }
  return used;
}

KernelInfo KernelTable::describe(int number) const {
  const Kernel& kernel = tiled_[number].kernel;
  KernelInfo info{.granules = kernel.granules,
                  .row_axes = kernel.row_axes,
                  .rows_per_tile = kernel.tile.rows,
                  .sizes = kernel.symbols(),
                  .work = 0,
                  .flops = kernel_flops(kernel)};
  const Stage& first = kernel.stages[0];
  if (const DotInstruction* dot = first.matrix != nullptr ? first.matrix : first.dot)
    info.speed = first.dot != nullptr ? dot->speed : dot->speed / kFloatProducts;
  info.grid.assign(first.extents.begin(), first.extents.begin() + kernel.grid_axes());
  for (const Stage& stage : kernel.stages) {
    info.work = info.work +
                product(std::span(stage.extents).first(stage.output_axes)) * work_per_point(stage);
  }
  const bool one_store = kernel.stages.size() == 1 && first.stores.size() == 1;
  std::vector<std::vector<Expr>> offsets = offsets_by_buffer(kernel);
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const Buffer& buffer = kernel.buffers[i];
    if (!buffer.is_parameter()) continue;
    const bool overwritable = one_store && buffer.scope == Scope::Input &&
                              offsets[i] == std::vector{first.stores[0].offset} &&
                              byte_size(buffer.dtype) == byte_size(first.stores[0].value.dtype());
    info.parameters.push_back({byte_size(buffer.dtype), buffer.scope == Scope::Output,
                               std::move(offsets[i]), buffer.size, overwritable});
  }
  return info;
}

}  // namespace tw
