// Huawei's API on the model of machine.h.

#include <cstdlib>
#include <cstring>
#include <vector>

#include "acl/acl.h"
#include "arithmetic.h"
#include "kernel_operator.h"
#include "tables/ascend.h"

using namespace sim;
using intrinsics::Row;

const Vendor sim::kVendor = {{"GM", "UB", "L1", ""},
                             {"scalar", "vector", "cube", "MTE2", "MTE3", ""},
                             false,
                             true,
                             intrinsics::kAscend};

void sim::require_vector_unit() {
  if (task().cores == kCubes) fail("a __cube__ kernel has neither UB nor a vector unit");
}

namespace AscendC {
namespace {

constexpr int64_t kBlockBytes = 32;
constexpr int kBlockFloats = kBlockBytes / 4;
constexpr int kMostBlocks = 4095;
/// By HardEvent: the pipe that sets the flag, and the one that waits.
constexpr Pipe kFlagPipes[][2] = {{kVector, kScalar}, {kScalar, kVector}};

struct Flag {
  bool is_set;
  Event event;
} flags[2];

/// The rows of a padded copy in UB, where each takes whole blocks.
Rows padded_rows(const void* start, const DataCopyExtParams& shape, int64_t gap) {
  constexpr uint32_t kLongestRow = (1 << 21) - 1;
  static const Row& row = listed("DataCopyPad", "u8");
  require_aligned("a copy", start, 0, row.alignment);
  if (shape.blockCount > kMostBlocks || shape.blockLen > kLongestRow)
    fail("a copy has %d rows of %u bytes", shape.blockCount, shape.blockLen);
  const int64_t blocks = (shape.blockLen + kBlockBytes - 1) / kBlockBytes;
  return {kLocal, start, shape.blockLen, (blocks + gap) * kBlockBytes, shape.blockCount};
}

template <typename Function>
void reduce(const Row& row, Floats to, Floats a, Floats spare, int count, Function function) {
  constexpr int kFloatsAtOnce = 64;
  require_aligned("a vector", spare.start, 0, row.alignment);
  start_vector(row, {}, {{a.start, 4}}, count);
  touch(kVector, {kLocal, spare.start, (count / kFloatsAtOnce + 1) * 8L}, true);
  touch(kVector, {kLocal, to.start, 4}, true);
  // A tree, as in hardware.
  std::vector<float> level(a.start, a.start + count);
  for (int left = count; left > 1; left -= left / 2) {
    for (int i = 0; i < left / 2; ++i) level[i] = function(level[i], level[left - 1 - i]);
  }
  to.start[0] = level[0];
}

/// With no `b`, it takes `scalar`.
void select(Floats to, const uint8_t* bits, const float* a, const float* b, float scalar,
            int count) {
  static const Row& row = listed("Select", "f32");
  require_aligned("a mask", bits, 0, row.alignment);
  start_vector(row, {to.start, 4}, {{a, 4}, {b != nullptr ? b : a, 4}}, count);
  touch(kVector, {kLocal, bits, count / 8}, false);
  for (int i = 0; i < count; ++i)
    to.start[i] = (bits[i / 8] >> i % 8 & 1) != 0 ? a[i] : b != nullptr ? b[i] : scalar;
}

float whole_number(float x, RoundMode mode) {
  if (mode == RoundMode::CAST_FLOOR) return std::floor(x);
  if (mode == RoundMode::CAST_CEIL) return std::ceil(x);
  return mode == RoundMode::CAST_TRUNC ? std::trunc(x) : std::nearbyint(x);
}

}  // namespace

// A buffer that is never freed leaves a flag set, and the next kernel hangs.
BufferQueue::~BufferQueue() {
  for (const Buffer* buffer = buffers_; buffer < buffers_ + count_; ++buffer) {
    if (buffer->state != kFree) fail("mismatched queue: a kernel ends without its FreeTensor");
  }
}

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
  constexpr int kMostBuffers = 64;
  buffer_count_ += count;
  if (count > 4 || buffer_count_ > kMostBuffers) fail("a kernel has too many buffers");
  const Space space = queue.position_ == TPosition::TSCM ? kWeights : kLocal;
  if (space == kLocal) require_vector_unit();
  if (space == kWeights) l1_queue_ = &queue;
  queue.bytes_ = (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  for (queue.count_ = 0; queue.count_ < count; ++queue.count_)
    queue.buffers_[queue.count_] = {declare(space, queue.bytes_), BufferQueue::kFree, 0, {}};
}

TPipe* GetTPipePtr() {
  static TPipe pipe;
  return &pipe;
}

void set_flag(HardEvent event) {
  if (flags[static_cast<int>(event)].is_set) fail("mismatched barrier: a flag is set twice");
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

// `formula` gives a result from the elements `x` and `y`.
#define SIM_BINARY(name, T, formula)                                                    \
  void name(LocalTensor<T> to, LocalTensor<T> a, LocalTensor<T> b, int count) {         \
    SIM_ROW(kTypeName<T>);                                                              \
    map(row, to.start, a.start, b.start, count, [](T x, T y) -> T { return formula; }); \
  }
#define SIM_WITH_SCALAR(name, T, formula)                                              \
  void name(LocalTensor<T> to, LocalTensor<T> a, T y, int count) {                     \
    SIM_ROW(kTypeName<T>);                                                             \
    map(row, to.start, a.start, a.start, count, [y](T x, T) -> T { return formula; }); \
  }
#define SIM_UNARY(name, formula)                                                         \
  void name(Floats to, Floats a, int count) {                                            \
    SIM_ROW("f32");                                                                      \
    map(row, to.start, a.start, a.start, count, [](float x, float) { return formula; }); \
  }
#define SIM_REDUCTION(name, formula)                                            \
  void name(Floats to, Floats a, Floats spare, int count) {                     \
    SIM_ROW("f32");                                                             \
    reduce(row, to, a, spare, count, [](float x, float y) { return formula; }); \
  }

#define SIM_DEFINE_ARITHMETIC(T)                          \
  void Duplicate(LocalTensor<T> to, T value, int count) { \
    SIM_ROW(kTypeName<T>);                                \
    start_vector(row, {to.start, 4}, {}, count);          \
    std::fill_n(to.start, count, value);                  \
  }                                                       \
  SIM_BINARY(Add, T, wrapping(x) + wrapping(y))           \
  SIM_BINARY(Sub, T, wrapping(x) - wrapping(y))           \
  SIM_BINARY(Mul, T, wrapping(x) * wrapping(y))           \
  SIM_WITH_SCALAR(Adds, T, wrapping(x) + wrapping(y))     \
  SIM_WITH_SCALAR(Muls, T, wrapping(x) * wrapping(y))
SIM_DEFINE_ARITHMETIC(float)
SIM_DEFINE_ARITHMETIC(int32_t)

SIM_BINARY(Div, float, x / y)
SIM_BINARY(Max, float, larger(row.nan, x, y))
SIM_BINARY(Min, float, smaller(row.nan, x, y))
SIM_WITH_SCALAR(Maxs, float, larger(row.nan, x, y))
SIM_WITH_SCALAR(Mins, float, smaller(row.nan, x, y))
SIM_WITH_SCALAR(ShiftLeft, uint32_t, x << y)
SIM_WITH_SCALAR(ShiftRight, uint32_t, x >> y)
SIM_UNARY(DataCopy, x)
SIM_UNARY(Abs, std::fabs(x))
SIM_UNARY(Sqrt, std::sqrt(x))
SIM_UNARY(Exp, std::exp(x))
SIM_UNARY(Ln, std::log(x))
SIM_REDUCTION(ReduceSum, x + y)
SIM_REDUCTION(ReduceMax, larger(row.nan, x, y))
SIM_REDUCTION(ReduceMin, smaller(row.nan, x, y))

void Duplicate(Floats to, float value, uint64_t mask[], int repeats, int /*block_stride*/,
               int /*repeat_stride*/) {
  if (repeats != 1 || mask[0] >> kBlockFloats != 0) fail("only a mask of one block is emulated");
  if (mask[0] == 0 || mask[1] != 0) fail("a mask of floats has from 1 to 64 bits");
  DataCopy(to, to, kBlockFloats);
  for (int i = 0; i < kBlockFloats; ++i)
    to.start[i] = (mask[0] >> i & 1) != 0 ? value : to.start[i];
}

// The table's alignment is that of its length.
void Compare(LocalTensor<uint8_t> bits, Floats a, Floats b, CMPMODE mode, int count) {
  SIM_ROW("f32");
  require_aligned("a comparison", nullptr, count * 4L, row.alignment);
  require_aligned("a mask", bits.start, 0, kBlockBytes);
  Row operands = row;
  operands.alignment = kBlockBytes;
  start_vector(operands, {}, {{a.start, 4}, {b.start, 4}}, count);
  touch(kVector, {kLocal, bits.start, count / 8}, true);
  std::fill_n(bits.start, count / 8, 0);
  for (int i = 0; i < count; ++i) {
    const bool is_less = mode != CMPMODE::EQ && a.start[i] < b.start[i];
    if (is_less || (mode != CMPMODE::LT && a.start[i] == b.start[i]))
      bits.start[i / 8] |= 1 << i % 8;
  }
}

void Select(Floats to, LocalTensor<uint8_t> bits, Floats a, Floats b, SELMODE mode, int count) {
  if (mode != SELMODE::VSEL_TENSOR_TENSOR_MODE) fail("Select's mode does not suit two tensors");
  select(to, bits.start, a.start, b.start, 0, count);
}

void Select(Floats to, LocalTensor<uint8_t> bits, Floats a, float b, SELMODE mode, int count) {
  if (mode != SELMODE::VSEL_TENSOR_SCALAR_MODE) fail("Select's mode does not suit a scalar");
  select(to, bits.start, a.start, nullptr, b, count);
}

template <typename To, typename From>
void Cast(LocalTensor<To> to, LocalTensor<From> from, RoundMode mode, int count) {
  constexpr bool kWidens = sizeof(To) > sizeof(From);
  constexpr bool kRoundsToWhole = std::is_integral_v<To> || std::is_same_v<To, From>;
  SIM_ROW(types_of(kTypeName<From>, kTypeName<To>).c_str());
  if (kWidens != (mode == RoundMode::CAST_NONE))
    fail("a Cast has a rounding mode only if it may round");
  if (!kWidens && !kRoundsToWhole && mode != RoundMode::CAST_RINT)
    fail("only CAST_RINT is emulated");
  map(row, to.start, from.start, from.start, count, [mode](From x, From) {
    return from_float<To>(kRoundsToWhole ? whole_number(to_float(x), mode) : to_float(x));
  });
}
template void Cast(Floats, Floats, RoundMode, int);
template void Cast(Floats, LocalTensor<half>, RoundMode, int);
template void Cast(Floats, LocalTensor<int32_t>, RoundMode, int);
template void Cast(LocalTensor<int32_t>, Floats, RoundMode, int);
template void Cast(LocalTensor<half>, Floats, RoundMode, int);
template void Cast(LocalTensor<half>, LocalTensor<int8_t>, RoundMode, int);
template void Cast(LocalTensor<half>, LocalTensor<uint8_t>, RoundMode, int);
template void Cast(LocalTensor<uint8_t>, LocalTensor<half>, RoundMode, int);

// Element `j` of the 16 sources fills targets `2 * j` and `2 * j + 1`.
template <>
void TransDataTo5HD<float>(uint64_t targets[16], uint64_t sources[16],
                           const TransDataTo5HDParams& repeats) {
  constexpr int kBlocks = 16;
  static const Row& row = listed("TransDataTo5HD", "f32");
  const int count = repeats.repeatTimes;
  if (count == 1 && (repeats.dstRepStride != 0 || repeats.srcRepStride != 0))
    fail("a transposition of one repeat would start at its strides");
  const auto block = [](uint64_t first, int64_t blocks) {
    return reinterpret_cast<float*>(first + blocks * kBlockBytes);
  };
  start_vector(row, {}, {}, int64_t{count} * kBlocks * kBlockFloats);
  for (int i = 0; i < kBlocks; ++i) {
    for (const bool writes : {false, true}) {
      const float* const first = block(writes ? targets[i] : sources[i], 0);
      const int64_t stride = kBlockBytes * (writes ? repeats.dstRepStride : repeats.srcRepStride);
      require_aligned("a transposed block", first, 0, row.alignment);
      touch(kVector, {kLocal, first, kBlockBytes, stride, count}, writes);
    }
    for (int64_t n = 0; n < count; ++n) {
      for (int j = 0; j < kBlockFloats; ++j) {
        block(targets[2 * j + i / kBlockFloats], n * repeats.dstRepStride)[i % kBlockFloats] =
            block(sources[i], n * repeats.srcRepStride)[j];
      }
    }
  }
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

void sim::launch(const char* declaration, Kernel kernel, const char* name, int blocks,
                 int /*dynamic_bytes*/, void* stream, GM_ADDR first, GM_ADDR second,
                 GM_ADDR third) {
  const auto says = [&](const char* word) { return std::strstr(declaration, word) != nullptr; };
  if (!says("__vector__") && !says("__cube__") && !says("__mix__(1, 2)"))
    fail("%s must be marked __vector__, __cube__ or __mix__(1, 2)", name);
  const Cores cores = says("__vector__") ? kVectorCores : says("__cube__") ? kCubes : kMixed;
  enqueue(stream, {name,
                   kernel,
                   nullptr,
                   {first, second, third},
                   cores == kMixed ? 2 * blocks : blocks,
                   0,
                   cores,
                   says("__kfc_workspace__")});
}
