#pragma once

#include <vector>

#include "runtime/program.h"

namespace tw {

/// Who reads a tensor, in a program whose segments run on a device with memory of its own.
struct Readers {
  bool host = false;    ///< A library call, the reading of a size or a flag, or the caller.
  bool device = false;  ///< A segment, or a caller who keeps it there.

  [[nodiscard]] Readers operator|(Readers other) const {
    return {host || other.host, device || other.device};
  }

  /// Whether a tensor with these readers had better lie on the device.
  [[nodiscard]] bool prefer_device(DType dtype, int64_t bytes) const;
};

/// For each slot: which of the routine's steps read it, also within their bodies.
[[nodiscard]] std::vector<Readers> readers_of(const Routine& routine);

}  // namespace tw
