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
  Winner winner(largest);
  Race<GivenWeights, Winner>({}, noise, job.first_element + column, job.first_token + column, winner)
      .run(row, row.first_group_with(largest));
  return winner.ticket();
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

// Enters row `r`, and says whether its weights are valid.
inline bool enter_row(const TopJob& job, Row& row, int64_t r, Leaders& leaders) {
  const int64_t columns = job.probs.columns, first = job.is_per_row ? 0 : r * columns;
  const uint64_t seed = job.seeds[job.is_per_row ? r : 0];
  const FineNoise fine(seed, job.offset / 4, job.pieces_end[-1].end);
  const Piece* piece = job.pieces;
  leaders.restart(first);
  for (int64_t column = 0, count; column < columns; column += count) {
    while (piece->end <= first + column) ++piece;
    const int64_t element = first + column - piece->begin;
    count = std::min({columns - column, kLanes - element % kLanes, piece->end - (first + column)});
    ProbsSummary summary;
    row.open(r, column, count, summary);
    const uint32_t largest_bits = largest_lane(summary.overall);
    if (largest_bits >= 0x7F800000) return false;
    const RowNoise noise{seed, job.offset / 4 + piece->extra_offset / 4, fine};
    Race<GivenWeights, Leaders>({}, noise, element, first + column, leaders)
        .run(row, row.first_group_with(load<float>(&largest_bits)));
  }
  return true;
}

void top_tickets(const TopJob& job, int64_t row_begin, int64_t row_end) {
  Row row(job.probs, row_end, std::min(job.probs.columns, kLanes), GivenWeights::kNothing);
  Leaders leaders(job.count, job.probs.columns);
  for (int64_t r = row_begin; r < row_end; ++r) {
    int64_t* out = job.tickets + r * job.count;
    if (enter_row(job, row, r, leaders)) {
      leaders.write(out);
    } else {
      std::fill_n(out, job.count, kInvalidTicket);
    }
  }
}
