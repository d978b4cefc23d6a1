// The element types that C++17 lacks, and the chip's rule for NaN.
#pragma once

#include "core.h"

using float16 = _Float16;

struct bfloat16 {
  uint16_t bits;

  bfloat16() = default;
  explicit bfloat16(float value) {  // to the nearest, and ties to even
    const uint32_t wide = to_bits(value);
    bits = value != value ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return from_bits<float>(uint32_t{bits} << 16); }
};

// A NaN wins.
template <class T>
T larger(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}
