// Temperature, top-k, top-p and min-p, then the race. definition/sampling.py is the definition.
//
// Tokens rank by logit, and of equal logits the earlier ranks higher. Top-k and top-p keep the highest ranks, so all
// that they do is move an edge up. No weight is stored, and most are never computed.

constexpr float kLowestFinite = std::numeric_limits<float>::lowest();

// For a finite number or -inf. Adding 0 turns -0 into 0.
inline float next_above(float value) {
  value += 0.0f;
  const int32_t bits = in_order(in_order(load<int32_t>(&value)) + 1);
  return load<float>(&bits);
}

// The lowest rank that is kept.
class Edge {
 public:
  // Of the tokens with this logit, those up to `last_token` are kept.
  explicit Edge(float logit = kLowestFinite, int32_t last_token = kTokenMask)
      : logit_(logit), next_logit_(next_above(logit)), last_token_(last_token) {}

  // The lowest logit that is kept among the tokens from this one on.
  float lowest(int32_t token = 0) const { return token > last_token_ ? next_logit_ : logit_; }

  I32 keeps(F32 logits, U32 tokens) const {
    return logits >= ((I32)tokens > last_token_ ? splat<F32>(next_logit_) : splat<F32>(logit_));
  }

 private:
  float logit_, next_logit_;
  int32_t last_token_;
};

struct KeptWeights {
  static constexpr float kNothing = -kInfinity;

  Softmax softmax;
  Edge edge;

  // Min-p is no edge, because a weight may fall by an ulp as its logit rises. It does not count for the nucleus.
  float min_p, light_below;

  KeptWeights(const Softmax& softmax, const Edge& edge, float min_p)
      : softmax(softmax), edge(edge), min_p(min_p), light_below(min_p > 0 ? softmax.logit_below(min_p) : kNothing) {}

  F32 of(F32 logits) const { return softmax.weight_of(logits); }
  F32 kept(F32 logits, U32 tokens) const {
    const F32 weights = of(logits);
    return zero_unless(edge.keeps(logits, tokens) & (weights >= min_p), weights);
  }
  float lowest(uint32_t token) const { return std::max(edge.lowest(token), light_below); }
  float lowest_with(double weight) const { return softmax.logit_below(weight); }
};

struct LogitsSummary {
  F32 overall;
  F32 poison;  // NaN where a logit was

  LogitsSummary() : overall(splat<F32>(-kInfinity)), poison() {}

  template <class Format>
  F32 of(const typename Format::Element* logits) {
    F32 maxima = splat<F32>(-kInfinity);
    I32 ordered = ~I32{};
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v) {
      const F32 vector = Format::read(logits + v * kWidth);
      maxima = maximum(maxima, vector);
      ordered &= vector == vector;
    }
    poison = (F32)((I32)poison | ~ordered);
    overall = maximum(overall, maxima);
    return maxima;
  }

  bool is_valid() const { return at_least(splat<F32>(-kLowestFinite), overall + poison) == kAllLanes; }
};

class LogitsRow {
 public:
  LogitsRow(const Matrix& logits, int64_t row_end)
      : columns_(logits.columns),
        row_(logits, row_end, columns_, KeptWeights::kNothing),
        candidates_(groups_in(columns_) * kGroup) {}

  int64_t ticket(const LogitsJob& job, int64_t r) {
    LogitsSummary summary;
    row_.open(r, 0, columns_, summary);
    if (!summary.is_valid()) return kInvalidTicket;
    const float largest = largest_lane(summary.overall);
    if (largest == -kInfinity) return kNoTicket;
    if (job.settings.temperature[r] == 0) return int64_t{1} << 31 | (kTokenMask - nth_token_with(largest, 1));

    const uint64_t seed = job.streams.seeds[r], first_block = job.streams.first_block(r);
    const RowNoise noise{seed, first_block, {seed, first_block, columns_}};
    const KeptWeights weights = before_top_p(job.settings, r, largest);
    top_ = row_.first_group_with(largest);
    const float p = job.settings.top_p ? job.settings.top_p[r] : 1.0f;
    return p < 1.0f ? race_in_nucleus(weights, noise, p) : race(weights, noise);
  }

  // Writes the row's mask and its largest logit, and gives its mass.
  int64_t keep(const KeptJob& job, int64_t r) {
    LogitsSummary summary;
    row_.open(r, 0, columns_, summary);
    uint8_t* mask = job.mask + r * columns_;
    std::memset(mask, 0, columns_);
    const float largest = job.largest[r] = largest_lane(summary.overall);
    if (!summary.is_valid()) return kInvalidTicket;
    if (largest == -kInfinity) return kNoTicket;
    if (job.settings.temperature[r] == 0) {
      mask[nth_token_with(largest, 1)] = 1;
      return int64_t{1} << 38;
    }
    KeptWeights weights = before_top_p(job.settings, r, largest);
    if (job.settings.top_p && job.settings.top_p[r] < 1.0f) {
      const int64_t total = mass_of(weights), nucleus = nucleus_of(job.settings.top_p[r], total);
      // Tokens this light could not all together fill what the nucleus leaves.
      const float bound = weights.softmax.logit_below((total - nucleus) * 0x1p-38 / columns_);
      weights.edge = Edge(std::max(weights.edge.lowest(), bound));
      weights.edge = nucleus_edge(weights, nucleus);
    }
    return mark(weights, mask);
  }

 private:
  static constexpr int kRacesBeforeSelection = 3;

  KeptWeights before_top_p(const Settings& settings, int64_t r, float largest) {
    return {{largest, settings.temperature[r]},
            top_k_edge(settings.top_k ? settings.top_k[r] : 0),
            settings.min_p ? settings.min_p[r] : 0.0f};
  }

  // Sets the bytes of the kept tokens, and gives their mass.
  [[gnu::noinline]] int64_t mark(const KeptWeights weights, uint8_t* mask) {
    Mass mass(weights.softmax);
    for (int64_t g = 0, end = row_.groups(); g < end; ++g) {
      const float lowest = weights.lowest(g * kGroup);
      if (!row_.reaches(g, lowest)) continue;
      const float* group = row_.group(g);
      uint8_t bytes[kGroup];
      for (int i = 0; i < kGroup; i += kWidth) {
        const F32 logits = load<F32>(group + i);
        I32 kept = weights.edge.keeps(logits, lane_numbers() + uint32_t(g * kGroup + i)) & (logits >= lowest);
        if (weights.min_p > 0 && less(kept, I32{})) kept &= weights.of(logits) >= weights.min_p;
        mass.add(logits, kept);
        Integer<uint8_t>::write(bytes + i, zero_unless(kept, splat<F32>(1.0f)));
      }
      std::memcpy(mask + g * kGroup, bytes, std::min(kGroup, columns_ - g * kGroup));
    }
    return mass.total();
  }

  int64_t race(const KeptWeights& weights, const RowNoise& noise) {
    Winner winner(1.0f);
    Race<KeptWeights, Winner>(weights, noise, 0, 0, winner).run(row_, top_);
    return winner.ticket();
  }

  // The winner among all tokens, if it is in the nucleus, is the winner within it. If it is not, neither is any token
  // ranked below it. So the nucleus's edge is seldom needed.
  int64_t race_in_nucleus(const KeptWeights& all, const RowNoise& noise, float p) {
    // The maxima are some of the tokens, and in a peaked row they hold nearly all the mass.
    int64_t nucleus = nucleus_of(p, mass_of_maxima(all));
    KeptWeights rest = all;
    for (int races = 0; races < kRacesBeforeSelection; ++races) {
      const int64_t ticket = race(rest, noise);
      const int32_t token = kTokenMask - (ticket & kTokenMask);
      rest.edge = Edge(row_.group(token / kGroup)[token % kGroup], token - 1);
      const int64_t above = mass_of(rest);
      if (races == 0 && above >= nucleus) nucleus = nucleus_of(p, mass_of(all));
      if (above < nucleus) return ticket;
    }
    rest.edge = nucleus_edge(rest, nucleus);
    return race(rest, noise);
  }

  // A token is in the nucleus if the mass above it is less than this.
  static int64_t nucleus_of(float p, int64_t total) { return std::max<int64_t>(1, p * static_cast<float>(total)); }

  // `weights` keeps at least that much mass.
  Edge nucleus_edge(const KeptWeights& weights, int64_t nucleus) {
    const int64_t count = candidates_.gather(row_, weights.edge.lowest());
    const Selected last = candidates_.select<Mass>(count, nucleus, weights.softmax);
    return Edge(last.value, nth_token_with(last.value, last.ties));
  }

  // Ties with the k-th largest logit are kept.
  Edge top_k_edge(int64_t k) {
    if (k <= 0 || k >= columns_) return Edge();
    // The k-th largest of the maxima of any disjoint sets is a lower bound, and with 4k sets a close one.
    float bound = -kInfinity;
    const int64_t groups = row_.groups(), sets = std::min(groups, (4 * k + kWidth - 1) / kWidth) * kWidth;
    if (sets >= k && groups > 1) {
      float* maxima = candidates_.values();
      std::fill_n(maxima, sets, -kInfinity);
      for (int64_t g = 0, set = 0; g < groups; ++g, set = set + kWidth == sets ? 0 : set + kWidth) {
        store(maxima + set, maximum(load<F32>(maxima + set), row_.maxima(g)));
      }
      bound = candidates_.select<Count>(sets, k).value;
    }
    const int64_t count = candidates_.gather(row_, next_above(bound));
    return Edge(count < k ? std::max(bound, kLowestFinite) : candidates_.select<Count>(count, k).value);
  }

  [[gnu::noinline]] int64_t mass_of(const KeptWeights weights) {
    Mass mass(weights.softmax);
    for (int64_t g = 0, end = row_.groups(); g < end; ++g) {
      if (!row_.reaches(g, weights.edge.lowest(g * kGroup))) continue;
      const float* group = row_.group(g);
      for (int i = 0; i < kGroup; i += kWidth) {
        const F32 logits = load<F32>(group + i);
        mass.add(logits, weights.edge.keeps(logits, lane_numbers() + uint32_t(g * kGroup + i)));
      }
    }
    return mass.total();
  }

  // The edge must keep all its ties.
  int64_t mass_of_maxima(const KeptWeights weights) {
    Mass mass(weights.softmax);
    for (int64_t g = 0, end = row_.groups(); g < end; ++g) {
      if (row_.reaches(g, weights.edge.lowest())) mass.add(row_.maxima(g), row_.maxima(g) >= weights.edge.lowest());
    }
    return mass.total();
  }

  // Counts from 1. There must be that many.
  int32_t nth_token_with(float logit, int64_t n) {
    for (int64_t g = 0;; ++g) {
      if (!row_.reaches(g, logit)) continue;
      const float* group = row_.group(g);
      for (int i = 0; i < kGroup; ++i) {
        if (group[i] == logit && --n == 0) return g * kGroup + i;
      }
    }
  }

  int64_t columns_;
  Row row_;
  Candidates candidates_;
  int64_t top_ = 0;  // the group of the first largest logit
};

void sample_logits(const LogitsJob& job, int64_t row_begin, int64_t row_end) {
  LogitsRow row(job.logits, row_end);
  for (int64_t r = row_begin; r < row_end; ++r) job.tickets[r] = row.ticket(job, r);
}

void kept_tokens(const KeptJob& job, int64_t row_begin, int64_t row_end) {
  LogitsRow row(job.logits, row_end);
  for (int64_t r = row_begin; r < row_end; ++r) job.mass[r] = row.keep(job, r);
}
