// From a Philox word to ln(u).

inline F32 uniform(U32 word) {
  // The product is exact, so fusing changes nothing.
  const F32 u = multiply_add(to_float(word), splat<F32>(0x1p-32f), splat<F32>(0x1p-33f));
  return (F32)minimum((I32)u, (I32)splat<F32>(1.0f - 0x1p-24f));
}

// u = (1 + fraction) * 2^exponent, with 1 + fraction in [sqrt(1/2), sqrt(2)).
struct Reduced {
  F32 fraction;
  F32 exponent;  // times 2^23
};

inline Reduced reduce(F32 u) {
  constexpr int32_t kSqrtHalf = 0x3F3504F3;
  const I32 exponent = ((I32)u - kSqrtHalf) & -0x800000;
  return {(F32)((I32)u - exponent) - 1.0f, __builtin_convertvector(exponent, F32)};
}

// ln(1 + f) = s * P(s^2) with s = f / (f + 2). P is the Chebyshev fit of 2 atanh(s) / s.
constexpr double kLogSeries[] = {0x1.0000000000001p+1, 0x1.5555555552d4fp-1, 0x1.999999a43529cp-2, 0x1.249240b85ac48p-2,
                                 0x1.c722ccfbc1a56p-3, 0x1.73231efeced33p-3, 0x1.58d5e946c97cdp-3};
constexpr double kLn2 = 0x1.62e42fefa39efp-1;

template <class Vector>
inline Vector series_argument(Vector fraction) {
  return fraction / (fraction + 2);
}

// Replaces each of several `s` with its logarithm. The CPU cannot look far enough ahead to overlap such long chains of
// dependent instructions, so they advance together.
template <class Scalar, int kTerms, class Vector, int kCount>
[[gnu::always_inline]] inline void log_series(Vector (&s)[kCount], const Vector (&exponent)[kCount]) {
  Vector square[kCount], sum[kCount];
  for (int c = 0; c < kCount; ++c) {
    square[c] = s[c] * s[c];
    sum[c] = splat<Vector>(Scalar(kLogSeries[kTerms - 1]));
  }
#pragma GCC unroll 8
  for (int i = kTerms - 2; i >= 0; --i) {
#pragma GCC unroll 8
    for (int c = 0; c < kCount; ++c) {
      sum[c] = multiply_add(sum[c], square[c], splat<Vector>(Scalar(kLogSeries[i])));
      if constexpr (kCount > 2) pin(sum[c]);
    }
  }
  for (int c = 0; c < kCount; ++c) s[c] = multiply_add(sum[c], s[c], exponent[c] * Scalar(kLn2 * 0x1p-23));
}

// Correctly rounded for every `uniform(word)`: the tests try them all.
inline F32 exact_log(Reduced parts) {
  const Halves fraction = widen(parts.fraction), exponent = widen(parts.exponent);
  F64 logs[] = {series_argument(fraction.low), series_argument(fraction.high)};
  log_series<double, 7>(logs, {exponent.low, exponent.high});
  return narrow(logs[0], logs[1]);
}

inline F32 exact_log(F32 u) { return exact_log(reduce(u)); }

// Writes `exact_log(parts[v]) * scale` for `count` vectors. Each step's divisions run beside the step before's series.
inline void scaled_logs(const Reduced* parts, int count, float scale, float* out) {
  constexpr int kStep = 2, kHalves = 2 * kStep;
  const auto* floats = reinterpret_cast<const float*>(parts);
  const auto half = [](int v, int h) { return (v + h / 2) * 2 * kWidth + h % 2 * (kWidth / 2); };
  int v = 0;
  if (count >= kStep) {
    F64 next[kHalves];
    for (int h = 0; h < kHalves; ++h) next[h] = series_argument(load_wide(floats + half(0, h)));
    for (; v + kStep <= count; v += kStep) {
      F64 logs[kHalves], exponents[kHalves];
      for (int h = 0; h < kHalves; ++h) logs[h] = next[h];
      if (v + 2 * kStep <= count) {
        for (int h = 0; h < kHalves; ++h) next[h] = series_argument(load_wide(floats + half(v + kStep, h)));
      }
      for (int h = 0; h < kHalves; ++h) exponents[h] = load_wide(floats + half(v, h) + kWidth);
      log_series<double, 7>(logs, exponents);
      for (int h = 0; h < kHalves; h += 2) store(out + (v + h / 2) * kWidth, narrow(logs[h], logs[h + 1]) * scale);
    }
  }
  for (; v < count; ++v) store(out + v * kWidth, exact_log(parts[v]) * scale);
}

// Scaling `rough_log` gives a float32 within this many steps of scaling `exact_log`.
constexpr int kRoughLogSteps = 8;

inline F32 rough_log(Reduced parts) {
  F32 log[] = {series_argument(parts.fraction)};
  log_series<float, 4>(log, {parts.exponent});
  return log[0];
}
