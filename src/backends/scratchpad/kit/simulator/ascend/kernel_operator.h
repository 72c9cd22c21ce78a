// The part of Ascend C that emitted projects use.
#pragma once

#include <type_traits>

#include "machine.h"

#define __global__
#define __aicore__
#define __vector__
#define __cube__
#define __mix__(cubes, vectors)
#define __kfc_workspace__
#define __gm__
#define __ubuf__
#define GM_ADDR uint8_t*

using half = sim::Half;
enum pipe_t { PIPE_ALL };

// build.sh gives each kernel the text of its declaration.
#define sim_launch(kernel, ...) sim::launch(kernel##_declaration, kernel, __VA_ARGS__)
#define SIM_CAST(type) (type)(sim::Converted<type>)

namespace sim {

void launch(const char* declaration, Kernel kernel, const char* name, int blocks, int dynamic_bytes,
            void* stream, GM_ADDR first, GM_ADDR second, GM_ADDR third);

template <typename To>
struct Converted {
  template <typename From>
  explicit Converted(From from) : value(static_cast<To>(from)) {
    static_assert(!(std::is_floating_point_v<From> && std::is_unsigned_v<To>) &&
                      !(std::is_unsigned_v<From> && std::is_floating_point_v<To>),
                  "a core cannot cast between float and an unsigned type");
  }
  explicit operator To() const { return value; }
  To value;
};

}  // namespace sim

namespace AscendC {

enum class TPosition { GM, VECIN, VECOUT, VECCALC, TSCM };
enum class HardEvent { V_S, S_V };
enum class CacheLine { SINGLE_CACHE_LINE };
enum class CMPMODE { LT, LE, EQ };
enum class SELMODE { VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_TRUNC };
using TEventID = int;

// A block of a mixed kernel has two vector cores, which are numbered apart.
inline int64_t GetBlockIdx() { return sim::task().id; }
inline int64_t GetBlockNum() {
  return sim::task().count / (sim::task().cores == sim::kMixed ? 2 : 1);
}

template <typename T>
struct LocalTensor {
  T* start;
  const void* end;  ///< Of the buffer that it is part of.

  LocalTensor operator[](int64_t offset) const { return {start + offset, end}; }
  T GetValue(int64_t offset) const { return start[offset]; }
  uint64_t GetPhyAddr() const { return reinterpret_cast<uint64_t>(start); }
  template <typename Other>
  LocalTensor<Other> ReinterpretCast() const {
    return {reinterpret_cast<Other*>(start), end};
  }
};

template <typename T>
struct GlobalTensor {
  T* start;

  void SetGlobalBuffer(T* address) { start = address; }
};

/// Buffers that pass from a pipe that fills them to one that empties them, and back.
class BufferQueue {
 public:
  BufferQueue(TPosition position, int depth) : position_(position), depth_(depth) {}
  ~BufferQueue();

  template <typename T>
  LocalTensor<T> AllocTensor() {
    return tensor_at<T>(take(kFree));
  }
  template <typename T>
  void EnQue(LocalTensor<T> tensor) {
    give(tensor.start, kFilling);
  }
  template <typename T>
  LocalTensor<T> DeQue() {
    return tensor_at<T>(take(kQueued));
  }
  template <typename T>
  void FreeTensor(LocalTensor<T> tensor) {
    give(tensor.start, kEmptying);
  }

 protected:
  friend class TPipe;
  friend class CubeClient;
  enum State { kFree, kFilling, kQueued, kEmptying };
  struct Buffer {
    void* start;
    State state;
    int64_t turn;  ///< When it got that state.
    sim::Event event;
  };

  template <typename T>
  LocalTensor<T> tensor_at(void* start) const {
    return {static_cast<T*>(start), static_cast<char*>(start) + bytes_};
  }
  sim::Pipe pipe_of(bool fills) const;
  void* take(State state);
  void give(void* start, State state);

  TPosition position_;
  int depth_;
  int count_ = 0;
  int64_t bytes_ = 0;
  int64_t turns_ = 0;
  Buffer buffers_[4];
};

template <TPosition kPosition, int kDepth>
struct TQue : BufferQueue {
  TQue() : BufferQueue(kPosition, kDepth) {}
};

template <TPosition kSource, int kDepth>
using TSCM = TQue<TPosition::TSCM, kDepth>;

template <TPosition kPosition>
struct TBuf : TQue<kPosition, 1> {
  template <typename T>
  LocalTensor<T> Get() const {
    return this->template tensor_at<T>(this->buffers_[0].start);
  }
};

class TPipe {
 public:
  void InitBuffer(BufferQueue& queue, int count, int bytes);
  void InitBuffer(BufferQueue& buffer, int bytes) { InitBuffer(buffer, 1, bytes); }
  TEventID FetchEventID(HardEvent /*event*/) { return 0; }

 private:
  friend class CubeClient;
  int buffer_count_ = 0;
  const BufferQueue* l1_queue_ = nullptr;
};
TPipe* GetTPipePtr();

void set_flag(HardEvent event);
void wait_flag(HardEvent event);
template <HardEvent kEvent>
void SetFlag(TEventID /*id*/) {
  set_flag(kEvent);
}
template <HardEvent kEvent>
void WaitFlag(TEventID /*id*/) {
  wait_flag(kEvent);
}
template <pipe_t kPipe>
void PipeBarrier() {
  sim::drain_all();
}

template <typename T, CacheLine kExtent>
void DataCacheCleanAndInvalid(GlobalTensor<T> line) {
  sim::write_back(line.start);
}

struct DataCopyExtParams {
  uint16_t blockCount;
  uint32_t blockLen, srcStride, dstStride, rsv;
};
template <typename T>
struct DataCopyPadExtParams {
  bool isPad;
  uint8_t leftPadding, rightPadding;
  T paddingValue;
};
struct TransDataTo5HDParams {
  uint8_t repeatTimes = 0;
  uint16_t dstRepStride = 0, srcRepStride = 0;
};

using Floats = LocalTensor<float>;

void DataCopyPad(LocalTensor<uint8_t> to, GlobalTensor<uint8_t> from,
                 const DataCopyExtParams& shape, const DataCopyPadExtParams<uint8_t>& padding);
void DataCopyPad(GlobalTensor<uint8_t> to, LocalTensor<uint8_t> from,
                 const DataCopyExtParams& shape);
void DataCopy(Floats to, Floats from, int count);

#define SIM_ARITHMETIC(T)                                                     \
  void Duplicate(LocalTensor<T> to, T value, int count);                      \
  void Add(LocalTensor<T> to, LocalTensor<T> a, LocalTensor<T> b, int count); \
  void Sub(LocalTensor<T> to, LocalTensor<T> a, LocalTensor<T> b, int count); \
  void Mul(LocalTensor<T> to, LocalTensor<T> a, LocalTensor<T> b, int count); \
  void Adds(LocalTensor<T> to, LocalTensor<T> a, T b, int count);             \
  void Muls(LocalTensor<T> to, LocalTensor<T> a, T b, int count);
SIM_ARITHMETIC(float)
SIM_ARITHMETIC(int32_t)

void Div(Floats to, Floats a, Floats b, int count);
void Max(Floats to, Floats a, Floats b, int count);
void Min(Floats to, Floats a, Floats b, int count);
void Maxs(Floats to, Floats a, float b, int count);
void Mins(Floats to, Floats a, float b, int count);
void Abs(Floats to, Floats a, int count);
void Sqrt(Floats to, Floats a, int count);
void Exp(Floats to, Floats a, int count);
void Ln(Floats to, Floats a, int count);
void Duplicate(Floats to, float value, uint64_t mask[], int repeats, int block_stride,
               int repeat_stride);
void ReduceSum(Floats to, Floats a, Floats spare, int count);
void ReduceMax(Floats to, Floats a, Floats spare, int count);
void ReduceMin(Floats to, Floats a, Floats spare, int count);
void Compare(LocalTensor<uint8_t> bits, Floats a, Floats b, CMPMODE mode, int count);
void Select(Floats to, LocalTensor<uint8_t> bits, Floats a, Floats b, SELMODE mode, int count);
void Select(Floats to, LocalTensor<uint8_t> bits, Floats a, float b, SELMODE mode, int count);
void ShiftLeft(LocalTensor<uint32_t> to, LocalTensor<uint32_t> a, uint32_t bits, int count);
void ShiftRight(LocalTensor<uint32_t> to, LocalTensor<uint32_t> a, uint32_t bits, int count);
template <typename To, typename From>
void Cast(LocalTensor<To> to, LocalTensor<From> from, RoundMode mode, int count);
template <typename T>
void TransDataTo5HD(uint64_t targets[16], uint64_t sources[16],
                    const TransDataTo5HDParams& repeats);

}  // namespace AscendC

// A core has neither these types nor the C library.
#ifdef SIM_KERNELS
#pragma GCC poison double sqrtf expf logf tanhf erff erfcf expm1f log1pf lgammaf powf fmodf fmaf
#pragma GCC poison fabsf floorf ceilf truncf rintf sinf cosf tanf asinf acosf atanf atan2f
#pragma GCC poison sinhf coshf asinhf acoshf atanhf
#endif
