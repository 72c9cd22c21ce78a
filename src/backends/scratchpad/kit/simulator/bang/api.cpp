// Cambricon's API on the model of machine.h.

#include <cstdlib>

#include "arithmetic.h"
#include "bang.h"

using namespace sim;

// One pipe does all copies to and from main memory, and one all arithmetic.
const Vendor sim::kVendor = {
    {"GDRAM", "NRAM", "WRAM", "SRAM"}, {"scalar", "compute", "", "io", "", "move"}, true};

namespace {

constexpr int64_t kVectorBytes = 128;
constexpr int kWramBanks = 64;

void require_compute_core() {
  if (__is_mpu()) fail("the memory core cannot compute");
}

void map(float (*function)(float, float), float* to, const float* a, const float* b, float scalar,
         int count) {
  require_compute_core();
  map_floats(function, to, a, b, scalar, count, kVectorBytes);
}

void cycle(float (*function)(float, float), float* to, const float* a, const float* b, int count,
           int b_count) {
  if (b_count <= 0 || count % b_count != 0) fail("%d elements are no cycles of %d", count, b_count);
  for (int done = 0; done < count; done += b_count)
    map(function, to + done, a + done, b, 0, b_count);
}

float fold(float (*function)(float, float), const float* a, int count) {
  require_compute_core();
  const float result = fold_floats(function, a, count, kVectorBytes);
  drain(kVector);
  return result;
}

void copy_on(Pipe pipe, void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
             int to_stride, int from_stride, int further_rows) {
  constexpr Space kEnds[][2] = {{kMain, kLocal},  {kLocal, kMain},   {kLocal, kLocal},
                                {kMain, kShared}, {kShared, kLocal}, {kLocal, kWeights}};
  const auto [source, target] = kEnds[direction];
  if (__is_mpu() && direction != GDRAM2SRAM) fail("the memory core has no NRAM");
  if (target == kWeights) {
    require_aligned("a copy to WRAM", to, bytes, kVectorBytes);
    require_aligned("a copy to WRAM", from, bytes, kVectorBytes);
  }
  if (further_rows > 0 && (to_stride < bytes || (from_stride != 0 && from_stride < bytes)))
    fail("the rows of a strided copy overlap");
  copy(pipe, {target, to, bytes, to_stride, further_rows + 1}, {source, from, bytes, from_stride});
}

}  // namespace

bool __is_mpu() { return task().core == kChip.cluster_cores; }
void __sync() { drain_all(); }
void __sync_io() { drain(kLoad); }
void __sync_move() { drain(kMove); }
void __sync_compute() { drain(kVector); }
void __sync_cluster() { barrier(false); }
void __sync_all() { barrier(true); }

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

#define SIM_BINARY(name, function)                                  \
  void name(float* to, const float* a, const float* b, int count) { \
    map(function, to, a, b, 0, count);                              \
  }
#define SIM_WITH_SCALAR(name, function)                      \
  void name(float* to, const float* a, float b, int count) { \
    map(function, to, a, nullptr, b, count);                 \
  }
#define SIM_UNARY(name, function) \
  void name(float* to, const float* a, int count) { map(function, to, a, nullptr, 0, count); }

SIM_BINARY(__bang_add, sum)
SIM_BINARY(__bang_sub, difference)
SIM_BINARY(__bang_mul, product)
SIM_BINARY(__bang_div, quotient)
SIM_BINARY(__bang_maxequal, larger)
SIM_BINARY(__bang_minequal, smaller)
SIM_WITH_SCALAR(__bang_add_scalar, sum)
SIM_WITH_SCALAR(__bang_mul_scalar, product)
SIM_WITH_SCALAR(__bang_maxeq_scalar, larger)
SIM_WITH_SCALAR(__bang_mineq_scalar, smaller)
SIM_UNARY(__bang_abs, magnitude)
SIM_UNARY(__bang_sqrt, root)
SIM_UNARY(__bang_pow2, power_of_two)

void __bang_cycle_add(float* to, const float* a, const float* b, int count, int b_count) {
  cycle(sum, to, a, b, count, b_count);
}

void __bang_cycle_mul(float* to, const float* a, const float* b, int count, int b_count) {
  cycle(product, to, a, b, count, b_count);
}

void __bang_write_value(float* to, int count, float value) {
  map(first, to, nullptr, nullptr, value, count);
}

float __bang_sum(const float* a, int count) { return fold(sum, a, count); }

void __bang_argmax(float* to, const float* a, int count) {
  __bang_write_value(to, kVectorBytes / 4, fold(larger, a, count));
}

void __bang_transpose(float* to, const float* a, int rows, int columns) {
  const int64_t count = int64_t{rows} * columns;
  require_compute_core();
  require_aligned("a transposed row", a, columns * 4L, kVectorBytes);
  require_aligned("a transposed column", to, rows * 4L, kVectorBytes);
  if (std::abs(to - a) < count) fail("a transposition overlaps its operand");
  issue(kVector, static_cast<double>(count) / kChip.vector_floats_per_ns);
  touch(kVector, {kLocal, a, count * 4}, false);
  touch(kVector, {kLocal, to, count * 4}, true);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      to[column * rows + row] = a[row * columns + column];
  }
}

// WRAM's order is the vendor's secret. Any but the filter's own shows up a missing call.
void __bang_reshape_filter(float* to, const float* filter, int n, int h, int w, int c) {
  if (n % kWramBanks != 0) fail("a filter is misaligned: %d outputs do not fill WRAM's banks", n);
  __bang_transpose(to, filter, n, h * w * c);
}

void __bang_matmul(float* to, const float* a, const float* b, int m, int k, int n) {
  require_compute_core();
  require_aligned("a product's left factor", a, k * 4L, 64);
  require_aligned("a product's result", to, 0, kVectorBytes);
  if (n % kWramBanks != 0) fail("a product is misaligned: %d columns are no multiple of 64", n);
  issue(kVector, 1.0 * m * k * n / kChip.matrix_products_per_ns);
  touch(kVector, {kLocal, a, 4L * m * k}, false);
  touch(kVector, {kWeights, b, 4L * k * n}, false);
  touch(kVector, {kLocal, to, 4L * m * n}, true);
  multiply(to, a, b, m, k, n);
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

void sim_launch(Kernel kernel, const char* name, cnrtDim3_t dim, cnrtFunctionType_t type,
                cnrtQueue_t queue, char* first, char* second, char* third) {
  if (type != cnrtFuncTypeBlock && dim.x % (type * kChip.cluster_cores) != 0)
    fail("%s: dim.x is %d, and no multiple of the cores of a Union%d task", name, dim.x, type);
  enqueue(queue, {name, kernel, {first, second, third}, dim.x * dim.y * dim.z, type});
}
