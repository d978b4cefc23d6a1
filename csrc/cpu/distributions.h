// What words become, as in definition/distributions.py. A distribution is a struct like `Uniform`, and a line in the
// table at the end. tile.h says what it may have.

struct Exponential : DefaultTraits {
  static constexpr int kReals = 1;  // lambd

  explicit Exponential(const double* reals) : scale(-1.0f / static_cast<float>(reals[0])) {}

  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    scaled_logs<Format>(words, count / kWidth, scale, out);
  }

  float scale;
};

struct Uniform : DefaultTraits {
  static constexpr int kReals = 4;

  explicit Uniform(const double* reals) : width(reals[0]), low(reals[1]), least(reals[2]), greatest(reals[3]) {}

  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    for (int64_t i = 0; i < count; i += kWidth) {
      Format::write(out + i, clamp(fraction_of(load<U32>(words + i)) * width + low, least, greatest));
    }
  }

  float width, low, least, greatest;
};

struct Normal : DefaultTraits {
  static constexpr int kReals = 2;
  static constexpr int kStep = 2 * Four::kLength, kTogether = 2;

  explicit Normal(const double* reals) : mean(reals[0]), deviation(reals[1]) {}

  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    Four radii[kTileLanes / kStep];
    find_radii(words, count / kStep, radii);
    for (int64_t v = 0; v < count / (2 * kWidth); ++v) {
      const auto [sine, cosine] = sine_and_cosine(pairs(words, v).second);
      const F32 radius = radii[v / 4].at[v % 4];
      const Pair values = zip((U32)(sine * radius * deviation + mean), (U32)(cosine * radius * deviation + mean));
      Format::write(out + 2 * v * kWidth, (F32)values.first);
      Format::write(out + (2 * v + 1) * kWidth, (F32)values.second);
    }
  }

  static Pair pairs(const uint32_t* words, int64_t v) {
    return unzip(load<U32>(words + 2 * v * kWidth), load<U32>(words + (2 * v + 1) * kWidth));
  }

  [[gnu::noinline]] static void find_radii(const uint32_t* words, int64_t steps, Four* radii) {
    for (int64_t s = 0; s < steps; ++s) {
      Split parts[4];
      EACH_OF_FOUR(c) parts[c] = split(maximum(fraction_of(pairs(words, 4 * s + c).first), splat<F32>(1e-7f)));
      radii[s] = log_of(parts);
    }
    for (int64_t s = 0; s < steps; ++s) radii[s] = radius_of(radii[s]);
  }

  float mean, deviation;
};

struct Bernoulli : DefaultTraits {
  static constexpr int kReals = 1;
  static constexpr bool kGivesIntegers = true;

  explicit Bernoulli(const double* reals) : one(reals[0]) {}

  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    for (int64_t i = 0; i < count; i += kWidth) {
      Format::write(out + i, zero_unless(one.comes_up(load<U32>(words + i)), splat<F32>(1.0f)));
    }
  }

  Chance one;
};

struct Dropout : DefaultTraits {
  static constexpr int kReals = 2;
  static constexpr bool kTakesOperand = true;

  explicit Dropout(const double* reals) : dropped(reals[0]), scale(reals[1]) {}

  template <class Format, class Element>
  void transform(const uint32_t* words, int64_t count, const Element* x, Element* out) const {
    for (int64_t i = 0; i < count; i += kWidth) {
      Format::write(out + i, zero_unless(~dropped.comes_up(load<U32>(words + i)), Format::read(x + i) * scale));
    }
  }

  Chance dropped;
  float scale;
};

// low + floor(count * the 92-bit fraction whose digits are a block's four m).
struct Randint : DefaultTraits {
  static constexpr int kReals = 5;
  static constexpr int kStep = 1, kWords = 4;
  static constexpr bool kGivesFloats = false, kGivesIntegers = true;

  // The count may be 2^64.
  explicit Randint(const double* reals)
      : count_less_one(uint64_t(reals[0]) + (uint64_t(reals[1]) << 23) + (uint64_t(reals[2]) << 46) - 1),
        low(uint64_t(reals[3]) + (uint64_t(reals[4]) << 32)) {}

  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    for (int64_t i = 0; i < count; ++i, words += 4) {
      out[i] = low + uint64_t((times_count(words) + uint64_t(times_count(words + 2) >> 46)) >> 46);
    }
  }

  unsigned __int128 times_count(const uint32_t* two_words) const {
    const uint64_t digits = uint64_t{two_words[0] & 0x7FFFFF} << 23 | (two_words[1] & 0x7FFFFF);
    return static_cast<unsigned __int128>(digits) * count_less_one + digits;
  }

  uint64_t count_less_one, low;
};

constexpr Distribution kDistributions[] = {
    distribution<Exponential, Rounds>("exponential"),
    distribution<Uniform, Line>("uniform"),
    distribution<Normal, Line>("normal"),
    distribution<TruncatedNormal, Line>("trunc_normal"),
    distribution<Bernoulli, Line>("bernoulli"),
    distribution<Dropout, Line>("dropout"),
    distribution<Randint, Line>("randint"),
};
