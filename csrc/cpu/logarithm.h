// From a Philox word to ln(u).

inline F32 uniform(U32 word) {
  // The product is exact, so fusing changes nothing.
  const F32 u = multiply_add(to_float(word), splat<F32>(0x1p-32f), splat<F32>(0x1p-33f));
  return (F32)minimum((I32)u, (I32)splat<F32>(1.0f - 0x1p-24f));
}

// u = mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
struct Reduced {
  F32 mantissa, exponent;
};

inline Reduced reduce(F32 u) {
  constexpr int32_t kSqrtHalf = 0x3F3504F3;
  const I32 exponent = ((I32)u - kSqrtHalf) >> 23;
  return {(F32)((U32)u - ((U32)exponent << 23)), __builtin_convertvector(exponent, F32)};
}

// ln(m) = s * P(s^2) with s = (m - 1) / (m + 1). P is the Chebyshev fit of 2 atanh(s) / s.
constexpr double kLogSeries[] = {0x1.0000000000001p+1, 0x1.5555555552d4fp-1, 0x1.999999a43529cp-2, 0x1.249240b85ac48p-2,
                                 0x1.c722ccfbc1a56p-3, 0x1.73231efeced33p-3, 0x1.58d5e946c97cdp-3};
constexpr double kLn2 = 0x1.62e42fefa39efp-1;

template <class Vector>
inline Vector series_argument(Vector mantissa) {
  return (mantissa - 1) / (mantissa + 1);
}

template <class Scalar, int kTerms, class Vector>
inline Vector log_series(Vector s, Vector exponent) {
  const Vector square = s * s;
  Vector sum = splat<Vector>(Scalar(kLogSeries[kTerms - 1]));
#pragma GCC unroll 8
  for (int i = kTerms - 2; i >= 0; --i) sum = multiply_add(sum, square, splat<Vector>(Scalar(kLogSeries[i])));
  return multiply_add(sum, s, exponent * Scalar(kLn2));
}

// Correctly rounded for every `uniform(word)`: the tests try them all. It comes in steps, because one long chain
// of dependent instructions keeps the CPU from starting on the next vector.
struct ExactLog {
  Halves s;
  F32 exponent;

  static ExactLog start(Reduced parts) {
    const Halves mantissa = widen(parts.mantissa);
    return {{series_argument(mantissa.low), series_argument(mantissa.high)}, parts.exponent};
  }

  F32 finish() const {
    const Halves wide = widen(exponent);
    return narrow(log_series<double, 7>(s.low, wide.low), log_series<double, 7>(s.high, wide.high));
  }
};

inline F32 exact_log(F32 u) { return ExactLog::start(reduce(u)).finish(); }

// Scaling `rough_log` gives a float32 within this many steps of scaling `exact_log`.
constexpr int kRoughLogSteps = 8;

inline F32 rough_log(Reduced parts) { return log_series<float, 4>(series_argument(parts.mantissa), parts.exponent); }
