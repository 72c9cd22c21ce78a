// Cambricon's API on the model of machine.h.

#include <cstdlib>

#include "arithmetic.h"
#include "bang.h"
#include "tables/bang.h"

using namespace sim;
using intrinsics::Row;

// One pipe does all copies to and from main memory, and one all arithmetic.
const Vendor sim::kVendor = {{"GDRAM", "NRAM", "WRAM", "SRAM"},
                             {"scalar", "compute", "", "io", "", "move"},
                             true,
                             false,
                             intrinsics::kBang};

void sim::require_vector_unit() {
  if (__is_mpu()) fail("the memory core cannot compute");
}

namespace {

constexpr int kWramBanks = 64;

template <typename Function>
void cycle(const Row& row, float* to, const float* a, const float* b, int count, int b_count,
           Function function) {
  if (b_count <= 0 || count % b_count != 0) fail("%d elements are no cycles of %d", count, b_count);
  require_aligned("a vector", b, b_count * 4L, row.alignment);
  if (b < to + count && to < b + b_count) fail("a result overlaps its operand");
  start_vector(row, {to, 4}, {{a, 4}}, count);
  touch(kVector, {kLocal, b, b_count * 4L}, false);
  for (int done = 0; done < count; done += b_count) {
    for (int i = 0; i < b_count; ++i) to[done + i] = function(a[done + i], b[i]);
  }
}

/// No source says that it rounds correctly, so this one is often an ulp short.
float reciprocal(float a) {
  const float nearest = 1 / a;
  const bool is_above = std::fabs(static_cast<double>(nearest) * a) > 1;
  return is_above && std::isfinite(nearest) ? std::nextafter(nearest, 0.0F) : nearest;
}

void require_unscaled(int position) {
  if (position != 0) fail("only a position of 0 is emulated");
}

template <typename T>
void transpose(const Row& row, T* to, const T* a, int rows, int columns) {
  constexpr int kSide = 8;
  require_aligned("a transposed row", a, columns * int64_t{sizeof(T)}, row.alignment);
  require_aligned("a transposed column", to, rows * int64_t{sizeof(T)}, row.alignment);
  if (to == a) fail("a transposition overlaps its operand");
  start_vector(row, {to, sizeof(T)}, {{a, sizeof(T)}}, int64_t{rows} * columns);
  for (int64_t first = 0; first < rows; first += kSide) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t i = 0; i < kSide; ++i)
        to[column * rows + first + i] = a[(first + i) * columns + column];
    }
  }
}

template <typename T>
void matmul(const Row& row, float* to, const T* a, const T* b, int m, int k, int n) {
  constexpr int64_t kBytes = sizeof(T);
  require_vector_unit();
  require_aligned("a product's left factor", a, k * kBytes, row.alignment);
  require_aligned("a product's result", to, 0, row.alignment);
  if (n % kWramBanks != 0) fail("a product is misaligned: %d columns are no multiple of 64", n);
  issue(kVector, product_ns(m, k, n, kBytes));
  touch(kVector, {kLocal, a, kBytes * m * k}, false);
  touch(kVector, {kWeights, b, kBytes * k * n}, false);
  touch(kVector, {kLocal, to, 4L * m * n}, true);
  multiply({to, n}, false, {a, k}, {b, n}, kBytes, m, k, n);
}

void copy_on(Pipe pipe, void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
             int to_stride, int from_stride, int further_rows) {
  constexpr Space kEnds[][2] = {{kMain, kLocal},  {kLocal, kMain},   {kLocal, kLocal},
                                {kMain, kShared}, {kShared, kLocal}, {kLocal, kWeights}};
  const auto [source, target] = kEnds[direction];
  if (__is_mpu() && direction != GDRAM2SRAM) fail("the memory core has no NRAM");
  if (target == kWeights) {
    static const Row& row = listed("NRAM2WRAM");
    require_aligned("a copy to WRAM", to, bytes, row.alignment);
    require_aligned("a copy to WRAM", from, bytes, row.alignment);
  }
  if (further_rows > 0 && (to_stride < bytes || (from_stride != 0 && from_stride < bytes)))
    fail("the rows of a strided copy overlap");
  copy(pipe, {target, to, bytes, to_stride, further_rows + 1}, {source, from, bytes, from_stride});
}

}  // namespace

bool __is_mpu() { return task().core == kChip.cluster_cores; }
void __sync() {
  SIM_ROW("");
  drain_all();
}
void sim_sync_instruction() { drain_all(); }
void __sync_io() { drain(kLoad); }
void __sync_compute() { drain(kVector); }
void __sync_cluster() { barrier(false); }
void __sync_all_ipu() {
  if (__is_mpu()) fail("mismatched barrier: the memory core has no part in __sync_all_ipu");
  barrier(true);
}

// A synchronous copy keeps its place among the arithmetic.
void __memcpy(void* to, const void* from, int bytes, mluMemcpyDirection_t direction, int to_stride,
              int from_stride, int further_rows) {
  copy_on(kVector, to, from, bytes, direction, to_stride, from_stride, further_rows);
}

void __memcpy_async(void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
                    int to_stride, int from_stride, int further_rows) {
  const bool is_far = direction == GDRAM2NRAM || direction == NRAM2GDRAM || direction == GDRAM2SRAM;
  copy_on(is_far ? kLoad : kMove, to, from, bytes, direction, to_stride, from_stride, further_rows);
}

// `formula` gives a result from the elements `x` and `y`.
#define SIM_BINARY(name, T, formula)                                  \
  void name(T* to, const T* a, const T* b, int count) {               \
    SIM_ROW(kTypeName<T>);                                            \
    map(row, to, a, b, count, [](T x, T y) -> T { return formula; }); \
  }
#define SIM_WITH_SCALAR(name, T, formula)                            \
  void name(T* to, const T* a, T y, int count) {                     \
    SIM_ROW(kTypeName<T>);                                           \
    map(row, to, a, a, count, [y](T x, T) -> T { return formula; }); \
  }
#define SIM_UNARY(name, T, formula)                                 \
  void name(T* to, const T* a, int count) {                         \
    SIM_ROW(kTypeName<T>);                                          \
    map(row, to, a, a, count, [](T x, T) -> T { return formula; }); \
  }

#define SIM_DEFINE_ARITHMETIC(T)                                   \
  void __bang_write_value(T* to, int count, T value) {             \
    SIM_ROW(kTypeName<T>);                                         \
    start_vector(row, {to, 4}, {}, count);                         \
    std::fill_n(to, count, value);                                 \
  }                                                                \
  SIM_BINARY(__bang_add, T, wrapping(x) + wrapping(y))             \
  SIM_BINARY(__bang_sub, T, wrapping(x) - wrapping(y))             \
  SIM_BINARY(__bang_mul, T, wrapping(x) * wrapping(y))             \
  SIM_WITH_SCALAR(__bang_add_scalar, T, wrapping(x) + wrapping(y)) \
  SIM_WITH_SCALAR(__bang_mul_scalar, T, wrapping(x) * wrapping(y))
SIM_DEFINE_ARITHMETIC(float)
SIM_DEFINE_ARITHMETIC(int32_t)

SIM_BINARY(__bang_div, float, x / y)
SIM_BINARY(__bang_maxequal, float, larger(row.nan, x, y))
SIM_BINARY(__bang_minequal, float, smaller(row.nan, x, y))
SIM_BINARY(__bang_eq, float, x == y ? 1 : 0)
SIM_BINARY(__bang_le, float, x <= y ? 1 : 0)
SIM_BINARY(__bang_gt, float, x > y ? 1 : 0)
SIM_WITH_SCALAR(__bang_maxeq_scalar, float, larger(row.nan, x, y))
SIM_WITH_SCALAR(__bang_mineq_scalar, float, smaller(row.nan, x, y))
SIM_UNARY(__bang_abs, float, std::fabs(x))
SIM_UNARY(__bang_active_abs, float, std::fabs(x))
SIM_UNARY(__bang_not, float, x == 0 ? 1 : 0)
SIM_UNARY(__bang_recip, float, reciprocal(x))
SIM_UNARY(__bang_sqrt, float, std::sqrt(x))
SIM_UNARY(__bang_floor, float, std::floor(x))
SIM_UNARY(__bang_pow2, float, std::exp2(x))
SIM_UNARY(__bang_log2, float, std::log2(x))

#define SIM_DEFINE_BIT_OPERATIONS(T) \
  SIM_BINARY(__bang_band, T, x& y)   \
  SIM_BINARY(__bang_bor, T, x | y)   \
  SIM_BINARY(__bang_bxor, T, x ^ y)  \
  SIM_UNARY(__bang_bnot, T, ~x)
SIM_DEFINE_BIT_OPERATIONS(char)
SIM_DEFINE_BIT_OPERATIONS(int8_t)

void __bang_cycle_add(float* to, const float* a, const float* b, int count, int b_count) {
  SIM_ROW("f32");
  cycle(row, to, a, b, count, b_count, [](float x, float y) { return x + y; });
}

void __bang_cycle_mul(float* to, const float* a, const float* b, int count, int b_count) {
  SIM_ROW("f32");
  cycle(row, to, a, b, count, b_count, [](float x, float y) { return x * y; });
}

void __bang_half2float(float* to, const half* a, int count) {
  SIM_ROW("f16>f32");
  convert(row, to, a, count);
}

void __bang_float2half_rn(half* to, const float* a, int count) {
  SIM_ROW("f32>f16");
  convert(row, to, a, count);
}

void __bang_int82float(float* to, const int8_t* a, int count, int position) {
  SIM_ROW("i8>f32");
  require_unscaled(position);
  convert(row, to, a, count);
}

void __bang_int322float_rn(float* to, const int32_t* a, int count, int position) {
  SIM_ROW("i32>f32");
  require_unscaled(position);
  convert(row, to, a, count);
}

void __bang_float2int32_tz(int32_t* to, const float* a, int count, int position) {
  SIM_ROW("f32>i32");
  require_unscaled(position);
  convert(row, to, a, count);
}

// WRAM's order is the vendor's secret. Any but the filter's own shows up a missing call.
#define SIM_DEFINE_LAYOUTS(T)                                                                \
  void __bang_transpose(T* to, const T* a, int rows, int columns) {                          \
    SIM_ROW(kTypeName<T>);                                                                   \
    transpose(row, to, a, rows, columns);                                                    \
  }                                                                                          \
  void __bang_reshape_filter(T* to, const T* filter, int n, int h, int w, int c) {           \
    SIM_ROW(kTypeName<T>);                                                                   \
    if (n % kWramBanks != 0) fail("a filter is misaligned: %d outputs do not fill WRAM", n); \
    transpose(row, to, filter, n, h* w* c);                                                  \
  }
SIM_DEFINE_LAYOUTS(float)
SIM_DEFINE_LAYOUTS(half)
SIM_DEFINE_LAYOUTS(int8_t)

void __bang_matmul(float* to, const float* a, const float* b, int m, int k, int n) {
  SIM_ROW("f32");
  matmul(row, to, a, b, m, k, n);
}

void __bang_matmul(float* to, const half* a, const half* b, int m, int k, int n) {
  SIM_ROW("f16>f32");
  matmul(row, to, a, b, m, k, n);
}

void __bang_conv(float* to, const int8_t* image, const int8_t* filter, int channels, int height,
                 int width, int filter_height, int filter_width, int stride_x, int stride_y,
                 int filters, int position) {
  SIM_ROW("i8>f32");
  require_unscaled(position);
  if (filter_height != 1 || filter_width != 1 || stride_x != 1 || stride_y != 1)
    fail("only a convolution of single pixels is emulated");
  matmul(row, to, image, filter, height * width, channels, filters);
}

int cnrtSetDevice(int ordinal) { return ordinal == 0 ? 0 : 1; }

int cnrtQueueCreate(cnrtQueue_t* queue) {
  *queue = static_cast<cnrtQueue_t>(new_queue());
  return 0;
}

int cnrtQueueSync(cnrtQueue_t queue) {
  wait_for(queue);
  return 0;
}

int cnrtMalloc(void** memory, size_t bytes) {
  *memory = allocate(static_cast<int64_t>(bytes));
  return 0;
}

int cnrtHostMalloc(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  return *memory != nullptr ? 0 : 1;
}

int cnrtMemcpy(void* to, void* from, size_t bytes, cnrtMemTransDir_t direction) {
  return cnrtMemcpyAsync(to, from, bytes, nullptr, direction);
}

int cnrtMemcpyAsync(void* to, void* from, size_t bytes, cnrtQueue_t queue,
                    cnrtMemTransDir_t direction) {
  copy_with_host(queue, to, from, static_cast<int64_t>(bytes), direction == cnrtMemcpyHostToDev);
  return 0;
}

void sim_launch(CharKernel kernel, const char* name, cnrtDim3_t dim, cnrtFunctionType_t type,
                cnrtQueue_t queue, char* first, char* second, char* third) {
  if (type != cnrtFuncTypeBlock && dim.x % (type * kChip.cluster_cores) != 0)
    fail("%s: dim.x is %d, and no multiple of the cores of a Union%d task", name, dim.x, type);
  enqueue(queue, {name, nullptr, kernel, {first, second, third}, dim.x * dim.y * dim.z, type});
}
