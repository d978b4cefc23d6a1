// What words become. A distribution is a struct like `Exponential`, and a line in the table at the end.

struct Exponential {
  static constexpr int kReals = 1;  // lambd

  explicit Exponential(const double* reals) : scale(-1.0f / static_cast<float>(reals[0])) {}

  // Turns `count` vectors of words, a tile at most, into values.
  template <class Format>
  void transform(const uint32_t* words, int count, typename Format::Element* out) const {
    const float scale = this->scale;
    Reduced parts[kTileVectors];
    for (int v = 0; v < count; ++v) parts[v] = reduce(uniform(load<U32>(words + v * kWidth)));
    if constexpr (sizeof *out == 2) {
      for (int v = 0; v < count; ++v) store(out + v * kWidth, to_16_bits<Format>(parts[v], scale));
    } else {
      scaled_logs(parts, count, scale, out);
    }
  }

  // Away from a midpoint between two 16-bit values, the rough logarithm rounds as the exact one does.
  template <class Format>
  static U16 to_16_bits(Reduced parts, float scale) {
    constexpr uint32_t kMidpoint = 1 << (Format::kDroppedBits - 1);
    const F32 rough = rough_log(parts) * scale;
    const U32 distance = ((U32)rough + (kMidpoint + kRoughLogSteps)) & (2 * kMidpoint - 1);
    const Mask unsure = less((I32)distance, splat<I32>(2 * kRoughLogSteps + 1)) | Format::rounds_elsewhere(rough);
    return Format::pack(__builtin_expect(unsure != 0, 0) ? exact_log(parts) * scale : rough);
  }

  float scale;
};

constexpr Distribution kDistributions[] = {
    distribution<Exponential, fill_rounds>("exponential"),
};
