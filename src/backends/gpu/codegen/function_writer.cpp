#include "backends/gpu/codegen/function_writer.h"

#include <array>
#include <unordered_set>

#include "expr/traverse.h"

namespace tw::gpu {
namespace {

constexpr std::array kLanes = {".x", ".y", ".z", ".w"};

/// Four elements of 32 bits move as a float4, and narrower ones as one integer.
std::string vector_type(DType dtype) {
  return byte_size(dtype) == 4 ? "float4" : cat('u', 8 * kVector * byte_size(dtype));
}

std::string lane_text(const std::string& vector, int lane, DType dtype) {
  if (dtype == DType::F32) return vector + kLanes[lane];
  return cat("((", value_type(dtype), ')',
             byte_size(dtype) == 4 ? cat("bits_of_float(", vector, kLanes[lane], ')')
                                   : cat('(', vector, " >> ", 8 * byte_size(dtype) * lane, ')'),
             ')');
}

std::string vector_text(std::span<const std::string> lanes, DType dtype) {
  const int bits = 8 * byte_size(dtype);
  std::string text;
  for (int lane = 0; lane < kVector; ++lane) {
    if (lane > 0) text += bits == 32 ? ", " : " | ";
    text += dtype == DType::F32 ? lanes[lane]
            : bits == 32
                ? cat("float_of_bits(", lanes[lane], ')')
                : cat('(', vector_type(dtype), ")(u", bits, ')', lanes[lane], " << ", bits * lane);
  }
  return cat(bits == 32 ? "FLOAT4(" : "(", text, ')');
}

/// The element `distance` after `read`.
Expr neighbour_of(Expr read, int distance) {
  return load(read.id(), read.dtype(), Indices{read.arg(0) + distance});
}

}  // namespace

FunctionWriter::FunctionWriter(const KernelContext& context)
    : ScalarWriter(
          {context.kernel.buffers, context.places, context.checks,
           cat("memory + args[", context.argument_count() - 1, ']'),
           context.target.dialect == GpuDialect::OpenCl ? MathNames::Overloaded : MathNames::C,
           context.target.has_float64}) {
  // A guess. More pointers would fill the registers, so then each is loaded where it is used.
  constexpr size_t kMostPointersKept = 12;
  for (size_t i = 0; i < context.sizes.size(); ++i) {
    static_cast<void>(is_narrow(context.sizes[i]));
    remember(context.sizes[i], define("int", cat("(int)args[", context.first_size + i, ']')));
  }
  if (context_.places.size() > kMostPointersKept) return;
  for (int buffer = 0; buffer < std::ssize(context_.places); ++buffer) {
    if (!context_.places[buffer].address.empty()) pointer(buffer);
  }
}

bool FunctionWriter::starts_vector(int buffer, Expr offset) const {
  if (buffer < 0 || !context_.places[buffer].aligned) return false;
  const DType dtype = context_.buffers[buffer].dtype;
  return dtype != DType::Bool && byte_size(dtype) <= 4 && offset % kVector == 0;
}

std::string FunctionWriter::vector_at(int buffer, Expr offset) {
  const std::string position = value(offset);
  return cat("*(", context_.places[buffer].shared ? "SHARED " : "GLOBAL ",
             vector_type(context_.buffers[buffer].dtype), "*)(", pointer(buffer), " + ", position,
             ')');
}

void FunctionWriter::load_vectors(std::span<const Expr> exprs) {
  std::vector<Expr> reads;
  std::unordered_set<Expr> wanted;
  for (const Expr root : exprs) {
    visit(root, [&](Expr expr) {
      if (known_.contains(expr) || expr.op() == Op::Guard) return false;
      if (expr.op() == Op::Load && wanted.insert(expr).second) reads.push_back(expr);
      return expr.has_load() && expr.op() != Op::Load;
    });
  }
  for (const Expr read : reads) {
    bool whole = starts_vector(read.id(), read.arg(0));
    for (int lane = 1; lane < kVector; ++lane)
      whole = whole && wanted.contains(neighbour_of(read, lane));
    if (!whole) continue;
    const char* const zeros = byte_size(read.dtype()) == 4 ? "FLOAT4(0.0f, 0.0f, 0.0f, 0.0f)" : "0";
    const std::string vector = define(vector_type(read.dtype()),
                                      cat(read.has_check() ? cat("failed ? ", zeros, " : ") : "",
                                          vector_at(read.id(), read.arg(0))));
    for (int lane = 0; lane < kVector; ++lane)
      remember(neighbour_of(read, lane), lane_text(vector, lane, read.dtype()));
  }
}

void FunctionWriter::store(std::span<const std::vector<Store>> points) {
  std::vector<Expr> values;
  for (const std::vector<Store>& point : points) {
    for (const Store& one : point) values.push_back(one.value);
  }
  load_vectors(values);
  // All loads go first: the device's compiler cannot hoist one above a store that may alias it.
  for (const Expr expr : values) static_cast<void>(value(expr));
  for (size_t i = 0; i < points[0].size(); ++i) {
    const Store& first = points[0][i];
    bool whole = points.size() == kVector && starts_vector(first.buffer, first.offset);
    for (int lane = 1; lane < kVector; ++lane)
      whole = whole && points[lane][i].offset == first.offset + lane;
    if (whole) {
      std::array<std::string, kVector> lanes;
      for (int lane = 0; lane < kVector; ++lane) lanes[lane] = value(points[lane][i].value);
      line(vector_at(first.buffer, first.offset), " = ",
           vector_text(lanes, context_.buffers[first.buffer].dtype), ';');
      continue;
    }
    for (const std::vector<Store>& point : points) {
      const std::string offset = value(point[i].offset);
      line(pointer(first.buffer), '[', offset, "] = ", value(point[i].value), ';');
    }
  }
}

LoweredFunction FunctionWriter::finish(Expr blocks, int64_t shared_bytes) {
  narrow_.push_back(blocks);
  return {{.blocks = blocks, .narrow = std::move(narrow_)},
          cat(may_fail() ? "  bool failed = false;\n" : "", text()),
          shared_bytes};
}

bool is_consecutive(Expr read, const Stage& stage, int axis) {
  if (axis < 0 || read.args().empty() || !read.uses_var(axis)) return false;
  const auto offset_at = [&](int lane) {
    Indices point(axis + 1);
    point[axis] = var(axis, ceil_div(stage.extents[axis], kVector)) * kVector + lane;
    return substitute(read.arg(0), point);
  };
  return offset_at(1) - offset_at(0) == 1;
}

}  // namespace tw::gpu
