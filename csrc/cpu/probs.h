// The race among weights that are given.

struct GivenWeights {
  static constexpr float kNothing = 0;

  F32 of(F32 values) const { return values; }
  F32 kept(F32 values, U32) const { return values; }
  float lowest(uint32_t) const { return std::numeric_limits<float>::denorm_min(); }
  float lowest_with(double weight) const { return weight; }
};

// Maxima of bits, which a negative weight, an infinity or a NaN makes infinity or more.
struct ProbsSummary {
  U32 overall;

  ProbsSummary() : overall() {}

  template <class Format>
  F32 of(const typename Format::Element* weights) {
    U32 maxima{};
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v) {
      maxima = maximum(maxima, (U32)(Format::read(weights + v * kWidth) + 0.0f));  // -0.0 is a valid weight
    }
    overall = maximum(overall, maxima);
    return (F32)maxima;
  }
};

// The ticket for `count` columns that lie within one row of the stream.
inline int64_t probs_ticket(const ProbsJob& job, Row& row, const RowNoise& noise, int64_t r, int64_t column,
                            int64_t count) {
  ProbsSummary summary;
  row.open(r, column, count, summary);
  const uint32_t largest_bits = largest_lane(summary.overall);
  if (largest_bits >= 0x7F800000) return kInvalidTicket;
  if (largest_bits == 0) return kNoTicket;
  const float largest = load<float>(&largest_bits);
  Race<GivenWeights> race({}, noise, job.first_element + column, job.first_token + column, largest);
  return race.ticket(row, row.first_group_with(largest));
}

void sample_probs(const ProbsJob& job, int64_t row_begin, int64_t row_end) {
  const int64_t columns = job.probs.columns;
  Row row(job.probs, row_end, std::min(columns, kLanes), GivenWeights::kNothing);
  for (int64_t r = row_begin; r < row_end; ++r) {
    const uint64_t seed = job.streams.seeds[r], first_block = job.streams.first_block(r);
    const RowNoise noise{seed, first_block + job.extra_offset / 4, {seed, first_block, job.vocabulary}};
    int64_t best = kNoTicket;
    for (int64_t column = 0, count; column < columns; column += count) {
      count = std::min(columns - column, kLanes - (job.first_element + column) % kLanes);
      best = std::max(best, probs_ticket(job, row, noise, r, column, count));
    }
    job.tickets[r] = best;
  }
}
