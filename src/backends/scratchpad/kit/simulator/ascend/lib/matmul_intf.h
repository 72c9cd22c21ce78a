// Ascend C's Matmul object. It multiplies matrices in main memory. Of one with operands on the
// chip, only the rules are checked.
#pragma once

#include "kernel_operator.h"

enum class CubeFormat { ND, NZ };

struct TCubeTiling {
  int usedCoreNum, M, N, Ka, Kb, singleCoreM, singleCoreN, singleCoreK, baseM, baseN, baseK;
  int depthA1, depthB1, stepM, stepN, stepKa, stepKb, dbL0A, dbL0B, dbL0C;
};

struct MatmulConfig {
  bool intrinsicsCheck;
};
constexpr MatmulConfig GetNormalConfig(bool has_long_rows = false) { return {has_long_rows}; }
inline constexpr MatmulConfig CFG_NORM = GetNormalConfig();

#ifdef ASCENDC_CUBE_ONLY
#define REGIST_MATMUL_OBJ(pipe, workspace, object, tiling) (object).start(*(pipe), *(tiling), true)
#else
#define REGIST_MATMUL_OBJ(pipe, workspace, object, tiling) (object).start(*(pipe), *(tiling), false)
#endif

namespace AscendC {

class CubeClient {
 public:
  struct Types {
    int64_t factor_bytes;
    bool has_integer_sums;
    bool is_right_in_l1;
    TPosition right_source;
    bool has_long_rows;
  };

  explicit CubeClient(const Types& types) : types_(types) {}

  void start(const TPipe& pipe, const TCubeTiling& tiling, bool is_cube_only);
  void SetOrgShape(int rows, int right_stride, int left_stride, int depth, int result_stride);
  void SetSingleShape(int rows, int columns, int depth);
  void End();

 protected:
  void set_factor(int side, const void* start);
  void set_local_factor(int side, const void* start);
  void iterate(void* result);
  [[noreturn]] void iterate_locally(const void* result, const void* end) const;

 private:
  void require_start() const;
  void require_tiling() const;

  Types types_;
  const TPipe* pipe_ = nullptr;
  TCubeTiling tiling_ = {};
  int64_t strides_[3] = {};  ///< Of the left factor, the right one and the result.
  int64_t rows_ = 0, columns_ = 0, depth_ = 0;
  const void* factors_[2] = {};
  bool has_single_shape_ = false;
  bool has_local_factor_ = false;
};

template <TPosition kPlace, CubeFormat kFormat, typename Element, TPosition kFrom = TPosition::GM>
struct MatmulType {
  using T = Element;
  static constexpr TPosition kPosition = kPlace;
  static constexpr TPosition kSource = kFrom;
};

template <typename A, typename B, typename C, typename Bias = C,
          const MatmulConfig& kConfig = CFG_NORM>
struct Matmul : CubeClient {
  using Factor = typename A::T;
  using Sum = typename C::T;
  static_assert(std::is_same_v<Factor, typename B::T>, "the cube's factors have one type");
  static_assert(std::is_same_v<Factor, int8_t>
                    ? std::is_same_v<Sum, int32_t>
                    : !std::is_integral_v<Factor> && std::is_same_v<Sum, float>,
                "the cube sums float and half in float, and int8_t in int32_t");

  Matmul()
      : CubeClient({sizeof(Factor), std::is_integral_v<Sum>, B::kPosition == TPosition::TSCM,
                    B::kSource, kConfig.intrinsicsCheck}) {}

  void SetTensorA(GlobalTensor<Factor> left) { set_factor(0, left.start); }
  void SetTensorB(GlobalTensor<Factor> right) { set_factor(1, right.start); }
  void SetTensorA(LocalTensor<Factor> left) { set_local_factor(0, left.start); }
  void SetTensorB(LocalTensor<Factor> right) { set_local_factor(1, right.start); }
  void IterateAll(GlobalTensor<Sum> result) { iterate(result.start); }
  void IterateAll(LocalTensor<Sum> result) { iterate_locally(result.start, result.end); }
};

}  // namespace AscendC
