#pragma once

#include <cstdlib>

#include "base/text.h"

namespace tw::test {

/// Warps of 32 lanes with shuffles, or of 128 without.
enum class Warp : uint8_t { Narrow, Wide };

/// The name of the device in TILEWRIGHT_TEST_DEVICE, or else of the fake GPU, which this sets up.
inline const char* gpu_for_tests(Warp warp) {
  if (const char* device = std::getenv("TILEWRIGHT_TEST_DEVICE")) return device;
  for (const char* api : {"CUDA", "NVRTC", "MUSA"})
    setenv(cat("TILEWRIGHT_", api, "_LIBRARY").c_str(), FAKE_GPU_LIBRARY, 1);
  setenv("TILEWRIGHT_MCC", FAKE_GPU_COMPILER, 1);
  setenv("FAKE_GPU_ARCH", warp == Warp::Narrow ? "90" : "21", 1);
  return warp == Warp::Narrow ? "cuda" : "musa";
}

}  // namespace tw::test
