// What vector instructions do to each element.
#pragma once

#include <cmath>

namespace sim {

inline float first(float a, float /*b*/) { return a; }
inline float sum(float a, float b) { return a + b; }
inline float difference(float a, float b) { return a - b; }
inline float product(float a, float b) { return a * b; }
inline float quotient(float a, float b) { return a / b; }
// These take it that the hardware passes a NaN on.
inline float larger(float a, float b) { return b > a || std::isnan(b) ? b : a; }
inline float smaller(float a, float b) { return b < a || std::isnan(b) ? b : a; }
inline float magnitude(float a, float /*b*/) { return std::fabs(a); }
inline float root(float a, float /*b*/) { return std::sqrt(a); }
inline float power_of_two(float a, float /*b*/) { return std::exp2(a); }
inline float exponential(float a, float /*b*/) { return std::exp(a); }
inline float logarithm(float a, float /*b*/) { return std::log(a); }

}  // namespace sim
