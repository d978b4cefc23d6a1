// The steps of `transform` in definition/truncated_normal.py, which explains them.

struct TruncatedNormal : DefaultTraits {
  static constexpr int kReals = 21;
  static constexpr int kStep = Four::kLength;

  explicit TruncatedNormal(const double* reals)
      : least(reals[0]),
        greatest(reals[1]),
        mass(reals[2]),
        left_mass(reals[3]),
        beyond_left(reals[4]),
        beyond_right(reals[5]),
        start(reals[6]),
        start_root(reals[7]),
        origin(reals[8]),
        left_scale(reals[9]),
        right_scale(reals[10]) {
    std::copy(reals + 11, reals + kReals, series);
  }

  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    F32 values[kTileVectors];
    draw(words, count / kStep, values);
    for (int64_t v = 0; v < count / kWidth; ++v) Format::write(out + v * kWidth, values[v]);
  }

  // Several short loops, whose passes the CPU can overlap.
  [[gnu::noinline]] void draw(const uint32_t* words, int64_t steps, F32* values) const {
    Four t[kTileVectors / 4], w[kTileVectors / 4];
    for (int64_t s = 0; s < steps; ++s) {
      Split parts[4];
      EACH_OF_FOUR(c) {
        const F32 u = fraction_of(load<U32>(words + (4 * s + c) * kWidth)) + 0x1p-24f, from_left = u * mass;
        const I32 is_left = from_left < left_mass;
        const F32 within = (F32)((U32)(from_left - left_mass) & 0x7FFFFFFF);
        const Split far = split(is_left ? from_left + beyond_left : (1.0f - u) * mass + beyond_right);
        parts[c] = {within < 0.25f ? -within : far.f, zero_unless(within >= 0.25f, far.exponent)};
        values[4 * s + c] = is_left ? splat<F32>(left_scale) : splat<F32>(right_scale);
      }
      t[s] = log_of(parts) * -1.0f;
    }
    for (int64_t s = 0; s < steps; ++s) w[s] = reciprocal_root(t[s] + start);
    for (int64_t s = 0; s < steps; ++s) {
      const Four sum_root = reciprocal_root((t[s] + start) * w[s] + start_root);
      t[s] = t[s] * sum_root * sum_root;
    }
    for (int64_t s = 0; s < steps; ++s) {
      const Four distance = (polynomial(w[s] - 0.625f, series) * w[s] + 0x1.6a09e6p+0f) * t[s];
      EACH_OF_FOUR(c) values[4 * s + c] = clamp(distance.at[c] * values[4 * s + c] + origin, least, greatest);
    }
  }

  float least, greatest, mass, left_mass, beyond_left, beyond_right, start, start_root, origin, left_scale, right_scale;
  float series[10];
};
