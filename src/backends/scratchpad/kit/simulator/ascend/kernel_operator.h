// The part of Ascend C that emitted projects use.
#pragma once

#include "machine.h"

#define __global__
#define __aicore__
#define __gm__
#define __ubuf__
#define GM_ADDR char*

void sim_launch(sim::Kernel kernel, const char* name, int blocks, void* cache_control, void* stream,
                char* first, char* second, char* third);

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC, TSCM };
enum class HardEvent { V_S, S_V, V_MTE3, MTE3_V };
enum pipe_t { PIPE_ALL };
using TEventID = int;

inline int GetBlockIdx() { return sim::task().id; }
inline int GetBlockNum() { return sim::task().count; }

template <typename T>
struct LocalTensor {
  T* start;

  LocalTensor operator[](int64_t offset) const { return {start + offset}; }
  T GetValue(int64_t offset) const { return start[offset]; }
  T* GetPhyAddr() const { return start; }
  template <typename Other>
  LocalTensor<Other> ReinterpretCast() const {
    return {reinterpret_cast<Other*>(start)};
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

  template <typename T>
  LocalTensor<T> AllocTensor() {
    return {static_cast<T*>(take(kFree))};
  }
  template <typename T>
  void EnQue(LocalTensor<T> tensor) {
    give(tensor.start, kFilling);
  }
  template <typename T>
  LocalTensor<T> DeQue() {
    return {static_cast<T*>(take(kQueued))};
  }
  template <typename T>
  void FreeTensor(LocalTensor<T> tensor) {
    give(tensor.start, kEmptying);
  }

 protected:
  friend class TPipe;
  enum State { kFree, kFilling, kQueued, kEmptying };
  struct Buffer {
    void* start;
    State state;
    int64_t turn;  ///< When it got that state.
    sim::Event event;
  };

  sim::Pipe pipe_of(bool fills) const;
  void* take(State state);
  void give(void* start, State state);

  TPosition position_;
  int depth_;
  int count_ = 0;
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
    return {static_cast<T*>(this->buffers_[0].start)};
  }
};

class TPipe {
 public:
  void InitBuffer(BufferQueue& queue, int count, int bytes);
  void InitBuffer(BufferQueue& buffer, int bytes) { InitBuffer(buffer, 1, bytes); }
  TEventID FetchEventID(HardEvent /*event*/) { return 0; }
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
struct Nd2NzParams {
  uint16_t ndNum, nValue, dValue, srcNdMatrixStride, srcDValue, dstNzC0Stride, dstNzNStride,
      dstNzMatrixStride;
};

using Floats = LocalTensor<float>;

void DataCopyPad(LocalTensor<uint8_t> to, GlobalTensor<uint8_t> from,
                 const DataCopyExtParams& shape, const DataCopyPadExtParams<uint8_t>& padding);
void DataCopyPad(GlobalTensor<uint8_t> to, LocalTensor<uint8_t> from,
                 const DataCopyExtParams& shape);
void DataCopy(Floats to, Floats from, int count);
void DataCopy(Floats to, Floats from, const Nd2NzParams& shape);

void Add(Floats to, Floats a, Floats b, int count);
void Sub(Floats to, Floats a, Floats b, int count);
void Mul(Floats to, Floats a, Floats b, int count);
void Div(Floats to, Floats a, Floats b, int count);
void Max(Floats to, Floats a, Floats b, int count);
void Min(Floats to, Floats a, Floats b, int count);
void Adds(Floats to, Floats a, float b, int count);
void Muls(Floats to, Floats a, float b, int count);
void Maxs(Floats to, Floats a, float b, int count);
void Mins(Floats to, Floats a, float b, int count);
void Abs(Floats to, Floats a, int count);
void Sqrt(Floats to, Floats a, int count);
void Exp(Floats to, Floats a, int count);
void Ln(Floats to, Floats a, int count);
void Duplicate(Floats to, float value, int count);
void Duplicate(Floats to, float value, uint64_t mask[], int repeats, int block_stride,
               int repeat_stride);
void ReduceSum(Floats to, Floats a, Floats spare, int count);
void ReduceMax(Floats to, Floats a, Floats spare, int count);

}  // namespace AscendC
