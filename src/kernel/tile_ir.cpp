#include "kernel/tile_ir.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "expr/traverse.h"

namespace tw {

void Stage::change_exprs(FunctionRef<Expr(Expr)> change) {
  if (term.defined()) term = change(term);
  for (Store& store : stores) {
    store.offset = change(store.offset);
    store.value = change(store.value);
  }
  for (Expr& read : reads) read = change(read);
  for (Expr* part : {&block_start, &block_scale, &score, &value}) {
    if (part->defined()) *part = change(*part);
  }
}

std::vector<Expr> Stage::exprs() const {
  std::vector<Expr> all;
  if (term.defined()) all.push_back(term);
  for (const Store& store : stores) all.insert(all.end(), {store.offset, store.value});
  if (block_scale.defined()) all.insert(all.end(), {block_start, block_scale});
  if (score.defined()) all.insert(all.end(), {score, value});
  return all;
}

std::optional<Shortcut> find_shortcut(const Stage& stage) {
  if (stage.kind != StageKind::Reduce) return std::nullopt;
  const Shape summed(stage.extents.begin() + stage.output_axes, stage.extents.end());
  return find_shortcut(stage.reducer, stage.term, summed, stage.output_axes);
}

Stage usual_case(const Stage& stage) {
  const std::optional<Shortcut> shortcut = find_shortcut(stage);
  if (!shortcut) return stage;
  Stage map{.extents = stage.extents, .output_axes = stage.output_axes, .stores = stage.stores};
  map.extents.resize(stage.output_axes);
  for (Store& store : map.stores) {
    store.value = replace_loads(
        store.value, [&](Expr read) { return read.id() == kAccumulator ? shortcut->value : read; });
  }
  return map;
}

int Kernel::add_scratch(DType dtype, Expr size) {
  buffers.push_back({dtype, Scope::Scratch, size});
  return static_cast<int>(buffers.size()) - 1;
}

std::vector<Expr> Kernel::symbols() const {
  std::vector<Expr> all;
  const auto collect = [&](const std::vector<Expr>& exprs) {
    for (const Expr expr : exprs) {
      for (const Expr found : symbols_in(expr)) {
        if (std::ranges::count(all, found) == 0) all.push_back(found);
      }
    }
  };
  for (const Stage& stage : stages) {
    collect(stage.extents);
    collect(stage.exprs());
  }
  return all;
}

size_t Kernel::hash() const {
  size_t sum = buffers.size();
  for (const Stage& stage : stages) {
    for (const Expr expr : stage.exprs()) sum = sum * 31 + expr.hash();
  }
  return sum;
}

void append(std::string& out, const Buffer& buffer) {
  constexpr std::array kScopes = {"input", "weights", "output", "scratch", "stack", "register"};
  out += cat(kScopes[static_cast<size_t>(buffer.scope)], ' ', buffer.dtype);
  if (buffer.size.defined()) out += cat('[', buffer.size, ']');
  if (buffer.padded) out += " padded";
}

void append(std::string& out, const Kernel& kernel) {
  constexpr std::array kKinds = {"map", "reduce", "contract", "softmax"};
  out += cat("  grid: ", kernel.row_axes, " row axes, granules ", kernel.granules, '\n');
  for (size_t i = 0; i < kernel.buffers.size(); ++i)
    out += cat("  $", i, ": ", kernel.buffers[i], '\n');
  if (const auto& shortlist = kernel.shortlist) {
    out += cat("  $", shortlist->buffer, " keeps the ", shortlist->width,
               shortlist->greatest ? " greatest\n" : " least\n");
  }
  for (const Stage& stage : kernel.stages) {
    const auto split = stage.extents.begin() + stage.output_axes;
    out += cat("  ", kKinds[static_cast<size_t>(stage.kind)], ' ',
               Shape(stage.extents.begin(), split));
    if (stage.kind == StageKind::Contract)
      out += cat(" in tiles of ", kernel.tile.rows, 'x', kernel.tile.columns);
    for (const DotInstruction* instruction : {stage.dot, stage.matrix})
      out += instruction != nullptr ? cat(" by ", instruction->name) : "";
    if (stage.block_scale.defined())
      out += cat(", blocks from ", stage.block_start, " times ", stage.block_scale);
    out += '\n';
    if (stage.term.defined()) {
      out += cat("    $", kAccumulator, "[] = ", name_of(combiner_of(stage.reducer)), " over ",
                 Shape(split, stage.extents.end()), " of ", stage.term, '\n');
    }
    if (stage.score.defined())
      out += cat("    scores ", stage.score, " weigh ", stage.value,
                 stage.drops_nan ? " but NaN\n" : "\n");
    for (const Store& store : stage.stores) {
      out += cat("    $", store.buffer, '[', store.offset, "] = ", store.value, '\n');
    }
  }
}

}  // namespace tw
