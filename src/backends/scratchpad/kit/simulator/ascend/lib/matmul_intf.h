// Ascend C's Matmul object, for a left factor in UB and a right one in L1.
#pragma once

#include "kernel_operator.h"

enum class CubeFormat { ND, NZ };

struct TCubeTiling {
  int usedCoreNum, M, N, Ka, Kb, singleCoreM, singleCoreN, singleCoreK, baseM, baseN, baseK;
  int depthA1, depthB1, stepM, stepN, stepKa, stepKb;
};

#define REGIST_MATMUL_OBJ(pipe, workspace, object, tiling) (object).start(workspace, *(tiling))

namespace AscendC {

class CubeClient {
 public:
  void start(const char* workspace, const TCubeTiling& tiling);
  void SetTail(int rows) { rows_ = rows; }
  void SetTensorA(Floats left) { left_ = left.start; }
  void SetTensorB(Floats right) { right_ = right.start; }
  /// Returns when the result is there.
  void IterateAll(Floats result);
  void End() { left_ = right_ = nullptr; }

 private:
  TCubeTiling tiling_ = {};
  int rows_ = 0;
  const float* left_ = nullptr;
  const float* right_ = nullptr;
};

template <TPosition kPosition, CubeFormat kFormat, typename T>
struct MatmulType {};

template <typename Left, typename Right, typename Result>
using Matmul = CubeClient;

}  // namespace AscendC
