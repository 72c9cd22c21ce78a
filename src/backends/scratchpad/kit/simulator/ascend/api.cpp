// Huawei's API on the model of machine.h.

#include <cstdlib>
#include <cstring>
#include <vector>

#include "acl/acl.h"
#include "arithmetic.h"
#include "lib/matmul_intf.h"

using namespace sim;

const Vendor sim::kVendor = {
    {"GM", "UB", "L1", ""}, {"scalar", "vector", "cube", "MTE2", "MTE3", ""}, false};

namespace AscendC {
namespace {

constexpr int64_t kBlockBytes = 32;
constexpr int kBlockFloats = kBlockBytes / 4;
constexpr int kMostBlocks = 4095;
/// By HardEvent: the pipe that sets the flag, and the one that waits.
constexpr Pipe kFlagPipes[][2] = {
    {kVector, kScalar}, {kScalar, kVector}, {kVector, kStore}, {kStore, kVector}};

struct Flag {
  bool is_set;
  Event event;
} flags[4];

/// The rows of a padded copy in UB, where each takes whole blocks.
Rows padded_rows(const void* start, const DataCopyExtParams& shape, int64_t gap) {
  require_aligned("a copy", start, 0, kBlockBytes);
  if (shape.blockCount > kMostBlocks) fail("a copy has %d rows", shape.blockCount);
  const int64_t blocks = (shape.blockLen + kBlockBytes - 1) / kBlockBytes;
  return {kLocal, start, shape.blockLen, (blocks + gap) * kBlockBytes, shape.blockCount};
}

void reduce(float (*function)(float, float), Floats to, Floats a, Floats spare, int count) {
  constexpr int kFloatsAtOnce = 64;
  const float result = fold_floats(function, a.start, count, kBlockBytes);
  touch(kVector, {kLocal, spare.start, (count / kFloatsAtOnce + 1) * 4L}, true);
  Duplicate(to, result, kBlockFloats);
}

}  // namespace

Pipe BufferQueue::pipe_of(bool fills) const {
  if (position_ == TPosition::VECIN) return fills ? kLoad : kVector;
  return fills ? kVector : kStore;
}

void* BufferQueue::take(State state) {
  Buffer* oldest = nullptr;
  for (Buffer* buffer = buffers_; buffer < buffers_ + count_; ++buffer) {
    if (buffer->state == state && (oldest == nullptr || buffer->turn < oldest->turn))
      oldest = buffer;
  }
  if (oldest == nullptr) {
    fail("mismatched queue: %s would wait for ever",
         state == kFree ? "AllocTensor, with no FreeTensor," : "DeQue, with no EnQue,");
  }
  wait(pipe_of(state == kFree), oldest->event);
  oldest->state = state == kFree ? kFilling : kEmptying;
  return oldest->start;
}

void BufferQueue::give(void* start, State state) {
  int queued = 0;
  Buffer* own = nullptr;
  for (Buffer* buffer = buffers_; buffer < buffers_ + count_; ++buffer) {
    queued += buffer->state == kQueued ? 1 : 0;
    if (buffer->start == start) own = buffer;
  }
  if (own == nullptr || own->state != state || (state == kFilling && queued == depth_))
    fail("mismatched queue: %s comes out of turn", state == kFilling ? "EnQue" : "FreeTensor");
  *own = {start, state == kFilling ? kQueued : kFree, ++turns_, signal(pipe_of(state == kFilling))};
}

void TPipe::InitBuffer(BufferQueue& queue, int count, int bytes) {
  if (count > 4) fail("a queue has %d buffers", count);
  const Space space = queue.position_ == TPosition::TSCM ? kWeights : kLocal;
  const int64_t rounded = (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  for (queue.count_ = 0; queue.count_ < count; ++queue.count_)
    queue.buffers_[queue.count_] = {declare(space, rounded), BufferQueue::kFree, 0, {}};
}

TPipe* GetTPipePtr() {
  static TPipe pipe;
  return &pipe;
}

void set_flag(HardEvent event) {
  flags[static_cast<int>(event)] = {true, signal(kFlagPipes[static_cast<int>(event)][0])};
}

void wait_flag(HardEvent event) {
  Flag& flag = flags[static_cast<int>(event)];
  if (!flag.is_set) fail("mismatched barrier: WaitFlag has no SetFlag");
  flag.is_set = false;
  wait(kFlagPipes[static_cast<int>(event)][1], flag.event);
}

void DataCopyPad(LocalTensor<uint8_t> to, GlobalTensor<uint8_t> from,
                 const DataCopyExtParams& shape, const DataCopyPadExtParams<uint8_t>& /*padding*/) {
  const Rows rows = padded_rows(to.start, shape, shape.dstStride);
  copy(kLoad, rows, {kMain, from.start, rows.bytes, rows.bytes + shape.srcStride});
  // The rest of each row's last block gets rubbish.
  for (int64_t row = 0; row < rows.count; ++row)
    std::memset(to.start + row * rows.stride + rows.bytes, 0xff, -rows.bytes & (kBlockBytes - 1));
}

void DataCopyPad(GlobalTensor<uint8_t> to, LocalTensor<uint8_t> from,
                 const DataCopyExtParams& shape) {
  const Rows rows = padded_rows(from.start, shape, shape.srcStride);
  copy(kStore, {kMain, to.start, rows.bytes, rows.bytes + shape.dstStride, rows.count}, rows);
}

void DataCopy(Floats to, Floats from, int count) {
  map_floats(first, to.start, from.start, nullptr, 0, count, kBlockBytes);
}

// In L1 a matrix is strips of one block's width.
void DataCopy(Floats to, Floats from, const Nd2NzParams& shape) {
  require_aligned("a copy", to.start, shape.dValue * 4L, kBlockBytes);
  require_aligned("a copy", from.start, shape.srcDValue * 4L, kBlockBytes);
  issue(kStore, 4.0 * shape.nValue * shape.dValue / kChip.chip_bytes_per_ns);
  touch(kStore, {kLocal, from.start, shape.dValue * 4L, shape.srcDValue * 4L, shape.nValue}, false);
  touch(kStore, {kWeights, to.start, 4L * shape.dstNzC0Stride * shape.dValue}, true);
  for (int64_t column = 0; column < shape.dValue; column += kBlockFloats) {
    for (int64_t row = 0; row < shape.nValue; ++row) {
      std::memcpy(to.start + column * shape.dstNzC0Stride + row * kBlockFloats,
                  from.start + row * shape.srcDValue + column, kBlockBytes);
    }
  }
}

#define SIM_BINARY(name, function)                                           \
  void name(Floats to, Floats a, Floats b, int count) {                      \
    map_floats(function, to.start, a.start, b.start, 0, count, kBlockBytes); \
  }
#define SIM_WITH_SCALAR(name, function)                                      \
  void name(Floats to, Floats a, float b, int count) {                       \
    map_floats(function, to.start, a.start, nullptr, b, count, kBlockBytes); \
  }
#define SIM_UNARY(name, function)                                            \
  void name(Floats to, Floats a, int count) {                                \
    map_floats(function, to.start, a.start, nullptr, 0, count, kBlockBytes); \
  }

SIM_BINARY(Add, sum)
SIM_BINARY(Sub, difference)
SIM_BINARY(Mul, product)
SIM_BINARY(Div, quotient)
SIM_BINARY(Max, larger)
SIM_BINARY(Min, smaller)
SIM_WITH_SCALAR(Adds, sum)
SIM_WITH_SCALAR(Muls, product)
SIM_WITH_SCALAR(Maxs, larger)
SIM_WITH_SCALAR(Mins, smaller)
SIM_UNARY(Abs, magnitude)
SIM_UNARY(Sqrt, root)
SIM_UNARY(Exp, exponential)
SIM_UNARY(Ln, logarithm)

void Duplicate(Floats to, float value, int count) {
  map_floats(first, to.start, nullptr, nullptr, value, count, kBlockBytes);
}

void Duplicate(Floats to, float value, uint64_t mask[], int repeats, int /*block_stride*/,
               int /*repeat_stride*/) {
  if (repeats != 1 || mask[0] >> kBlockFloats != 0) fail("only a mask of one block is emulated");
  DataCopy(to, to, kBlockFloats);
  for (int i = 0; i < kBlockFloats; ++i)
    to.start[i] = (mask[0] >> i & 1) != 0 ? value : to.start[i];
}

void ReduceSum(Floats to, Floats a, Floats spare, int count) { reduce(sum, to, a, spare, count); }
void ReduceMax(Floats to, Floats a, Floats spare, int count) {
  reduce(larger, to, a, spare, count);
}

void CubeClient::start(const char* workspace, const TCubeTiling& tiling) {
  constexpr int64_t kOperandBytes = 64 << 10;
  constexpr int kCubeTile = 16;
  if (workspace == nullptr) fail("the Matmul object has no workspace");
  if (tiling.baseM % kCubeTile != 0 || tiling.baseK % kCubeTile != 0 ||
      tiling.N % (2 * kCubeTile) != 0)
    fail("a product is misaligned: the cube takes tiles of 16");
  if (4L * tiling.baseK * (tiling.baseM > tiling.baseN ? tiling.baseM : tiling.baseN) >
      kOperandBytes)
    fail("L0 overflow: a base tile is too large");
  tiling_ = tiling;
}

void CubeClient::IterateAll(Floats result) {
  const int64_t depth = tiling_.Ka;
  const int64_t columns = tiling_.N;
  if (rows_ <= 0 || rows_ > tiling_.M) fail("a product of %d rows, tiled for %d", rows_, tiling_.M);
  require_aligned("a product's left factor", left_, depth * 4, kBlockBytes);
  require_aligned("a product's result", result.start, columns * 4, kBlockBytes);
  wait(kMatrix, signal(kVector));
  const int64_t padded_rows = (rows_ + 15) & -16;
  issue(kMatrix, static_cast<double>(padded_rows * depth * columns) / kChip.matrix_products_per_ns);
  touch(kMatrix, {kLocal, left_, 4 * depth * rows_}, false);
  touch(kMatrix, {kWeights, right_, 4 * depth * columns}, false);
  touch(kMatrix, {kLocal, result.start, 4 * columns * rows_}, true);
  std::vector<float> right(depth * columns);
  for (int64_t column = 0; column < columns; column += kBlockFloats) {
    for (int64_t k = 0; k < depth; ++k)
      std::memcpy(&right[k * columns + column], right_ + column * depth + k * kBlockFloats,
                  kBlockBytes);
  }
  multiply(result.start, left_, right.data(), rows_, tiling_.Ka, tiling_.N);
  wait(kVector, signal(kMatrix));
}

}  // namespace AscendC

int aclInit(const char* /*configuration*/) { return 0; }
int aclrtSetDevice(int ordinal) { return ordinal == 0 ? 0 : 1; }

int aclrtCreateStream(aclrtStream* stream) {
  *stream = new_queue();
  return 0;
}

int aclrtSynchronizeStream(aclrtStream stream) {
  wait_for(stream);
  return 0;
}

int aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  *memory = allocate(static_cast<int64_t>(bytes));
  return 0;
}

int aclrtMallocHost(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  return *memory != nullptr ? 0 : 1;
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  return aclrtMemcpyAsync(to, room, from, bytes, kind, nullptr);
}

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind,
                     aclrtStream stream) {
  if (bytes > room) return 1;
  copy_with_host(stream, to, from, static_cast<int64_t>(bytes), kind == ACL_MEMCPY_HOST_TO_DEVICE);
  return 0;
}

void sim_launch(Kernel kernel, const char* name, int blocks, void* /*cache_control*/, void* stream,
                char* first, char* second, char* third) {
  enqueue(stream, {name, kernel, {first, second, third}, blocks, 0});
}
