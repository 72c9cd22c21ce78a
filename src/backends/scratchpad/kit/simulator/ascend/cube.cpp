// The Matmul object, on the model of machine.h.

#include <cstring>

#include "arithmetic.h"
#include "lib/matmul_intf.h"

using namespace sim;

namespace AscendC {
namespace {

constexpr int kFractalRows = 16;
constexpr const char* kSlowPath =
    "an operand in UB goes to the cube through main memory, one call at a time: leave it in GM";

int64_t pieces_of(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

}  // namespace

void CubeClient::start(const TPipe& pipe, const TCubeTiling& tiling, bool is_cube_only) {
  if (task().cores != (is_cube_only ? kCubes : kMixed))
    fail(
        "a Matmul object needs a __cube__ kernel with ASCENDC_CUBE_ONLY, or a __mix__ one without");
  if (pipe.buffer_count_ > 0) fail("REGIST_MATMUL_OBJ must come before InitBuffer");
  if (!is_cube_only && !task().has_workspace)
    fail("a mixed kernel needs a __kfc_workspace__ argument for its Matmul object");
  if (types_.is_right_in_l1 && std::strcmp(kChip.architecture, "dav-3510") == 0 &&
      types_.right_source != TPosition::VECOUT)
    fail("dav-3510 needs SRC_POSITION to be VECOUT, for a factor that reaches L1 from UB");
  pipe_ = &pipe;
  tiling_ = tiling;
  require_tiling();
  const int64_t step_bytes = tiling.baseK * types_.factor_bytes;
  declare(kWeights, step_bytes * (tiling.baseM * tiling.depthA1 + tiling.baseN * tiling.depthB1));
  strides_[0] = tiling.Ka;
  strides_[1] = strides_[2] = tiling.N;
  rows_ = tiling.singleCoreM;
  columns_ = tiling.singleCoreN;
  depth_ = tiling.singleCoreK;
}

void CubeClient::require_tiling() const {
  const TCubeTiling& t = tiling_;
  const int64_t bytes = types_.factor_bytes;
  const auto& row = listed("Matmul", bytes == 4 ? "f32" : bytes == 2 ? "f16>f32" : "i8>i32");
  const intrinsics::Architecture& sizes = kVendor.table.nearest(kChip.architecture);
  for (const int copies : {t.dbL0A, t.dbL0B, t.dbL0C}) {
    if (copies != 1 && copies != 2) fail("dbL0A, dbL0B and dbL0C must be 1 or 2");
  }
  if (std::min({t.singleCoreM, t.singleCoreN, t.singleCoreK, t.baseM, t.baseN, t.baseK, t.stepM,
                t.stepN, t.stepKa, t.stepKb, t.usedCoreNum}) <= 0 ||
      t.singleCoreM > t.M || t.singleCoreN > t.N || t.usedCoreNum > kChip.clusters)
    fail("a size in the cube's tiling is out of its range");
  for (const auto& [depth, steps] :
       {std::pair(t.depthA1, t.stepM * t.stepKa), std::pair(t.depthB1, t.stepN * t.stepKb)}) {
    if (depth != steps && depth != 2 * steps) fail("a depth in L1 must be once or twice its steps");
  }
  if ((t.baseM | t.baseN | t.baseK) % kFractalRows != 0 ||
      (t.baseN | t.baseK) * bytes % row.alignment != 0)
    fail("a product is misaligned: the cube takes tiles of 16 rows of 32 bytes");
  if (bytes * t.baseK * std::max(t.baseM * t.dbL0A, t.baseN * t.dbL0B) > sizes.operand_bytes ||
      4L * t.baseM * t.baseN * t.dbL0C > sizes.accumulator_bytes)
    fail("L0 overflow: a base tile is too large");
}

void CubeClient::require_start() const {
  if (pipe_ == nullptr) fail("a Matmul object is used before REGIST_MATMUL_OBJ");
}

void CubeClient::SetOrgShape(int /*rows*/, int right_stride, int left_stride, int /*depth*/,
                             int result_stride) {
  require_start();
  if (has_single_shape_ || factors_[0] != nullptr || factors_[1] != nullptr)
    fail("SetOrgShape must come after End, and before SetSingleShape and the factors");
  strides_[0] = left_stride;
  strides_[1] = right_stride;
  strides_[2] = result_stride;
}

void CubeClient::SetSingleShape(int rows, int columns, int depth) {
  require_start();
  if (std::min({rows, columns, depth}) <= 0 || rows > tiling_.singleCoreM ||
      columns > tiling_.singleCoreN || depth > tiling_.singleCoreK)
    fail("a product of %d by %d by %d is not within its tiling", rows, depth, columns);
  rows_ = rows;
  columns_ = columns;
  depth_ = depth;
  has_single_shape_ = true;
}

void CubeClient::End() {
  factors_[0] = factors_[1] = nullptr;
  has_single_shape_ = false;
}

void CubeClient::set_factor(int side, const void* start) {
  require_start();
  factors_[side] = start;
}

void CubeClient::set_local_factor(int side, const void* start) {
  set_factor(side, start);
  has_local_factor_ = true;
  if (side == 0 || !types_.is_right_in_l1) return;
  const BufferQueue* const queue = pipe_->l1_queue_;
  const auto is_ready = [&](const BufferQueue::Buffer& buffer) {
    return buffer.start == start && buffer.state == BufferQueue::kEmptying;
  };
  if (queue == nullptr || std::none_of(queue->buffers_, queue->buffers_ + queue->count_, is_ready))
    fail("mismatched queue: a factor in TSCM needs AllocTensor, EnQue and DeQue first");
}

void CubeClient::iterate_locally(const void* result, const void* end) const {
  const int64_t floats = static_cast<const float*>(end) - static_cast<const float*>(result);
  if (floats > rows_ * columns_) {
    fail(
        "IterateAll writes all %ld floats of its tensor, and so overwrites what follows the "
        "product's %ld",
        floats, rows_ * columns_);
  }
  fail("%s", kSlowPath);
}

// A base tile at a time, down each strip of columns. A factor is read again for each, unless L1
// still holds all its terms.
void CubeClient::iterate(void* result) {
  constexpr int64_t kLongestStride = 65535;
  if (factors_[0] == nullptr || factors_[1] == nullptr) fail("IterateAll lacks a factor");
  if (has_local_factor_) fail("%s", kSlowPath);
  if (strides_[0] < depth_ || std::min(strides_[1], strides_[2]) < columns_)
    fail("the rows of a product's matrix overlap");
  if (std::max(strides_[0], strides_[1]) > kLongestStride && !types_.has_long_rows)
    fail("rows of more than 65535 elements need intrinsicsCheck");
  const int64_t bytes = types_.factor_bytes;
  const double rate = kChip.main_bytes_per_ns * kChip.cluster_cores;
  const auto move = [&](Pipe pipe, const void* start, const Rows& part, int64_t offset) {
    issue(pipe, static_cast<double>(part.bytes * part.count) / rate);
    touch(pipe,
          {kMain, static_cast<const char*>(start) + offset, part.bytes, part.stride, part.count},
          pipe == kStore);
  };
  const bool keeps_left = rows_ <= tiling_.baseM && depth_ <= 1L * tiling_.baseK * tiling_.depthA1;
  const bool keeps_right = depth_ <= 1L * tiling_.baseK * tiling_.depthB1;
  for (int64_t column = 0; column < columns_; column += tiling_.baseN) {
    const int64_t width = std::min<int64_t>(tiling_.baseN, columns_ - column);
    for (int64_t row = 0; row < rows_; row += tiling_.baseM) {
      const int64_t height = std::min<int64_t>(tiling_.baseM, rows_ - row);
      // The cube starts on the first terms while the others are on their way.
      wait(kMatrix, signal(kLoad));
      if (column == 0 || !keeps_left) {
        move(kLoad, factors_[0], {kMain, nullptr, depth_ * bytes, strides_[0] * bytes, height},
             row * strides_[0] * bytes);
      }
      if (row == 0 || !keeps_right)
        move(kLoad, factors_[1], {kMain, nullptr, width * bytes, strides_[1] * bytes, depth_},
             column * bytes);
      issue(kMatrix,
            product_ns(pieces_of(height, kFractalRows) * kFractalRows, depth_, width, bytes));
      wait(kMatrix, signal(kLoad));
      wait(kStore, signal(kMatrix));
      move(kStore, result, {kMain, nullptr, width * 4, strides_[2] * 4, height},
           (row * strides_[2] + column) * 4);
    }
  }
  multiply({result, strides_[2]}, types_.has_integer_sums, {factors_[0], strides_[0]},
           {factors_[1], strides_[1]}, bytes, rows_, depth_, columns_);
}

}  // namespace AscendC
