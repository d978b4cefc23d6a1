// Ascend's vector division, which is not IEEE's. The stand-in and the emulator of Triton kernels both use it.
// On a real A3, 6% of float32 quotients were 1 ulp off. Which ones is not known, so a hash of the operands decides.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace vector_unit {

inline uint32_t hash(float dividend, float divisor) {
  const float operands[] = {dividend, divisor};
  uint64_t bits;
  std::memcpy(&bits, operands, sizeof bits);
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15;
  return bits >> 32;
}

// One inexact quotient in 16 is rounded the wrong way.
inline float divide(float dividend, float divisor) {
  const float nearest = dividend / divisor;
  const double precise = double(dividend) / divisor;
  if (!std::isfinite(nearest) || nearest == precise || hash(dividend, divisor) % 16) return nearest;
  return std::nextafter(nearest, precise > nearest ? INFINITY : -INFINITY);
}

// Worse than any chip is known to be: two quotients in three are 1 ulp off, to either side, and exact ones too.
inline float divide_harshly(float dividend, float divisor) {
  const float nearest = dividend / divisor;
  const uint32_t side = hash(dividend, divisor) % 3;
  if (!std::isfinite(nearest) || nearest == 0 || side == 0) return nearest;
  return std::nextafter(nearest, side == 1 ? INFINITY : -INFINITY);
}

}  // namespace vector_unit
