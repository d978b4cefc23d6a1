// Temperature, top-k and top-p, then the race. definition/sampling.py is the definition.

constexpr float kLowestExponent = -87.0f;  // e^-87 is still a normal float32

// e^x for x <= 0, in the same unfused float32 steps as `exp_exactly` in definition/sampling.py.
inline F32 exp_exactly(F32 exponent) {
  constexpr float kSeries[] = {0x1.6d117cp-10f, 0x1.120be2p-7f, 0x1.555518p-5f, 0x1.5554dcp-3f, 0.5f, 1.0f, 1.0f};
  const F32 x = maximum(exponent, splat<F32>(kLowestExponent));
  const F32 n = (x * 0x1.715476p+0f + 0x1.8p23f) - 0x1.8p23f;
  const F32 r = (x - n * 0x1.63p-1f) + n * 0x1.bd0106p-13f;
  F32 sum = splat<F32>(kSeries[0]);
#pragma GCC unroll 8
  for (int i = 1; i < 7; ++i) sum = sum * r + kSeries[i];
  const F32 power = (F32)((__builtin_convertvector(n, I32) + 127) << 23);
  return exponent >= kLowestExponent ? sum * power : F32{};
}

// The sum of floor(weight * 2^38) over weights of at most 1. Integers add up the same in any order.
class Mass {
 public:
  void add(F32 weights) {
    const F32 scaled = weights * 0x1p19f;
    const I32 high = __builtin_convertvector(scaled, I32);
    high_ += high;
    low_ += __builtin_convertvector((scaled - __builtin_convertvector(high, F32)) * 0x1p19f, I32);
    if (++added_ == 2048) total();  // before a lane can overflow
  }

  int64_t total() {
    for (int i = 0; i < kWidth; ++i) total_ += (int64_t{high_[i]} << 19) + low_[i];
    high_ = low_ = I32{};
    added_ = 0;
    return total_;
  }

 private:
  I32 high_{}, low_{};
  int added_ = 0;
  int64_t total_ = 0;
};

class LogitsRow {
 public:
  explicit LogitsRow(int64_t columns)
      : columns_(columns),
        groups_(groups_in(columns)),
        logits_(new float[groups_ * kGroup]),
        weights_(new float[groups_ * kGroup]),
        maxima_(new float[groups_ * kWidth]),
        racer_(columns, 1) {}

  template <class Format>
  int64_t ticket(const LogitsJob& job, int64_t r) {
    const auto* row = static_cast<const typename Format::Element*>(job.logits.data) + r * job.logits.row_stride;
    if (!read<Format>(row, job.logits.column_stride)) return kInvalidTicket;
    if (largest_ == -kInfinity) return kNoTicket;
    if (job.temperature[r] == 0) return int64_t{1} << 31 | (kTokenMask - first_largest());

    const int64_t k = job.top_k ? job.top_k[r] : 0;
    const float lowest_kept = k > 0 && k < columns_ ? kth_largest(k) : -kInfinity;
    const int64_t total = weigh(lowest_kept, job.temperature[r]);
    const float p = job.top_p ? job.top_p[r] : 1.0f;
    const int64_t nucleus = std::max<int64_t>(1, p * static_cast<float>(total));
    const uint64_t seed = job.streams.seeds[r], first_block = job.streams.first_block(r);
    const RowNoise noise{seed, first_block, {seed, first_block, columns_}};
    // The winner among all tokens, if it is in the nucleus, is the winner within it. If it is not, neither is
    // any token ranked below it. So a few races replace the sort.
    while (true) {
      const int64_t best = racer_.ticket(weights_.get(), noise, 0, 0);
      if (p == 1.0f || keep_only_above(kTokenMask - (best & kTokenMask)) < nucleus) return best;
    }
  }

 private:
  // Returns whether the row is free of NaN and +inf.
  template <class Format>
  bool read(const typename Format::Element* row, int64_t stride) {
    F32 overall = splat<F32>(-kInfinity);
    Mask valid = ~Mask{0};
    float *logits = logits_.get(), *maxima = maxima_.get();
    for (int64_t g = 0, groups = groups_, columns = columns_; g < groups; ++g) {
      F32 group = splat<F32>(-kInfinity);
      for (int64_t i = g * kGroup; i < (g + 1) * kGroup; i += kWidth) {
        const F32 vector = read_strided<Format>(row + i * stride, stride, columns - i, -kInfinity);
        valid &= at_least(splat<F32>(std::numeric_limits<float>::max()), vector);
        group = maximum(group, vector);
        store(logits + i, vector);
      }
      store(maxima + g * kWidth, group);
      overall = maximum(overall, group);
    }
    largest_ = largest_lane(overall);
    return valid == (Mask{1} << kWidth) - 1;
  }

  bool reaches(int64_t group, float logit) const {
    return at_least(load<F32>(&maxima_[group * kWidth]), splat<F32>(logit));
  }

  int64_t first_largest() const {
    int64_t g = 0;
    while (!reaches(g, largest_)) ++g;
    return std::find(&logits_[g * kGroup], logits_.get() + columns_, largest_) - logits_.get();
  }

  // Uses `weights_` as scratch.
  float kth_largest(int64_t k) {
    float* values = weights_.get();
    // The k-th largest of the maxima of any disjoint sets is a lower bound, and with 4k sets a close one.
    float bound = -kInfinity;
    if (const int64_t sets = std::min(groups_, (4 * k + kWidth - 1) / kWidth) * kWidth; sets >= k) {
      std::fill_n(values, sets, -kInfinity);
      for (int64_t g = 0, set = 0; g < groups_; ++g, set = set + kWidth == sets ? 0 : set + kWidth) {
        store(values + set, maximum(load<F32>(values + set), load<F32>(&maxima_[g * kWidth])));
      }
      std::nth_element(values, values + k - 1, values + sets, std::greater<>());
      bound = values[k - 1];
    }
    const float above_bound = std::nextafter(bound, kInfinity);
    int64_t count = 0;
    for (int64_t g = 0; g < groups_; ++g) {
      if (!reaches(g, above_bound)) continue;
      for (int64_t i = g * kGroup; i < (g + 1) * kGroup; i += kWidth) {
        const F32 vector = load<F32>(&logits_[i]);
        const Mask keep = at_least(vector, splat<F32>(above_bound));
        store(values + count, compress((U32)vector, keep));
        count += __builtin_popcount(keep);
      }
    }
    if (count < k) return bound;
    std::nth_element(values, values + k - 1, values + count, std::greater<>());
    return values[k - 1];
  }

  // Fills `weights_`, and returns their mass.
  int64_t weigh(float lowest_kept, float temperature) {
    Mass mass;
    lowest_kept_ = lowest_kept;
    const float half = temperature >= 0x1p100f ? 0.5f : 1.0f;
    const float *logits = logits_.get(), largest = largest_;
    float* weights = weights_.get();
    for (int64_t g = 0; g < groups_; ++g) {
      if (!reaches(g, lowest_kept)) {
        for (int v = 0; v < kGroupVectors; ++v) store(weights + g * kGroup + v * kWidth, F32{});
        continue;
      }
      for (int64_t i = g * kGroup; i < (g + 1) * kGroup; i += kWidth) {
        const F32 vector = load<F32>(logits + i);
        const F32 kept =
            vector >= lowest_kept ? exp_exactly((vector * half - largest * half) / (temperature * half)) : F32{};
        store(weights + i, kept);
        mass.add(kept);
      }
    }
    return mass.total();
  }

  // Zeroes `token` and all that rank below it, and returns the mass left. Of equal logits the earlier ranks
  // higher.
  int64_t keep_only_above(int32_t token) {
    Mass mass;
    const float *logits = logits_.get(), logit = logits[token];
    float* weights = weights_.get();
    for (int64_t g = 0; g < groups_; ++g) {
      if (!reaches(g, lowest_kept_)) continue;
      for (int64_t i = g * kGroup; i < (g + 1) * kGroup; i += kWidth) {
        const F32 vector = load<F32>(logits + i), weight = load<F32>(weights + i);
        const F32 if_tied = (I32)lane_numbers() < int32_t(token - i) ? weight : F32{};
        const F32 if_not_below = vector > logit ? weight : if_tied;
        const F32 kept = vector >= logit ? if_not_below : F32{};
        store(weights + i, kept);
        mass.add(kept);
      }
    }
    return mass.total();
  }

  int64_t columns_, groups_;
  std::unique_ptr<float[]> logits_, weights_, maxima_;
  RowRacer<Float32> racer_;
  float largest_ = 0, lowest_kept_ = 0;
};

void sample_logits(const LogitsJob& job, int64_t row_begin, int64_t row_end) {
  LogitsRow row(job.logits.columns);
  for (int64_t r = row_begin; r < row_end; ++r) job.tickets[r] = FOR_FORMAT(job.logits.dtype, row.ticket, job, r);
}
