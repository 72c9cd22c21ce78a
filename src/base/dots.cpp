#include "base/dots.h"

namespace tw {

bool DotInstruction::takes_weights(DType type, int bits) const {
  if (bits > exact_bits) return false;
  if (type != DType::U8) return type == b;
  return b == DType::U8 || b == DType::I16 || (b == DType::I8 && bits < 8 && interleave == 4);
}

DotSet DotSet::of_feature(std::string_view feature) {
  DotSet set;
  for (const DotInstruction& dot : kDots) {
    if (dot.feature == feature) set.add(dot);
  }
  return set;
}

const DotInstruction* DotSet::find(DType a, DType weights, int bits) const {
  for (const DotInstruction& dot : kDots) {
    if (has(dot) && !dot.is_matrix() && dot.a == a && dot.takes_weights(weights, bits)) return &dot;
  }
  return nullptr;
}

const DotInstruction* DotSet::fastest(DType a, DType weights, int bits) const {
  const DotInstruction* best = find(a, weights, bits);
  for (const DotInstruction& dot : kDots) {
    if (!has(dot) || dot.is_matrix() || !dot.takes_weights(weights, bits)) continue;
    if (best == nullptr || dot.speed > best->speed) best = &dot;
  }
  return best;
}

const DotInstruction* DotSet::find_matrix(DType a, DType b) const {
  for (const DotInstruction& dot : kDots) {
    if (has(dot) && dot.is_matrix() && dot.a == a && dot.b == b) return &dot;
  }
  return nullptr;
}

}  // namespace tw
