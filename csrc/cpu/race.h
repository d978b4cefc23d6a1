// The first argmax of weight / noise, without drawing the noise of tokens that cannot win.

constexpr int kGroupVectors = 8;
constexpr int64_t kGroup = kGroupVectors * kWidth;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr int64_t groups_in(int64_t count) { return (count + kGroup - 1) / kGroup; }

struct RowNoise {
  uint64_t seed, first_block;  // of the piece
  FineNoise fine;
};

// The race among tokens in one row of the stream: they share a Philox block and a word.
class Race {
 public:
  Race(const RowNoise& noise, int64_t element, int64_t token, float largest_weight)
      : philox_(noise.seed, noise.first_block + element / kRound),
        fine_(noise.fine),
        word_(element / kLanes % 4),
        token_of_lane_zero_(token - element % kLanes),
        large_(largest_weight >= 0x1p16f),
        scale_(large_ ? 0x1p-64f : 0x1p64f) {}

  // In the group that starts at `lane`, a lighter token has lost whatever it draws.
  F32 lightest_contender(uint32_t lane) const {
    const uint32_t token = token_of_lane_zero_ + lane;
    const float lightest = lightest_ * fine_.lowest_place(token, token + kGroup - 1);
    return splat<F32>(std::max(lightest, std::numeric_limits<float>::denorm_min()));
  }

  // Enters the contenders among `count` vectors of weights, which start at `lane`.
  template <class Format>
  [[gnu::always_inline]] void enter(const typename Format::Element* weights, int count, uint32_t lane) {
    const F32 lightest = lightest_contender(lane);
    int waiting = waiting_;
    for (int v = 0; v < count; ++v) {
      const F32 vector = Format::read(weights + v * kWidth);
      const Mask keep = at_least(vector, lightest);
      store(lanes_ + waiting, compress(lane_numbers() + (lane + v * kWidth), keep));
      store(weights_ + waiting, compress((U32)vector, keep));
      waiting += __builtin_popcount(keep);
    }
    waiting_ = waiting;
    if (waiting >= kQueue) run_queue();
  }

  void run_all() {
    std::fill_n(weights_ + waiting_, kBatch, 0.0f);
    std::fill_n(lanes_ + waiting_, kBatch, 0);
    run((waiting_ + kBatch - 1) / kBatch * kBatch);
    waiting_ = 0;
  }

  int64_t ticket() const {
    if (best_ == 0) return kNoTicket;
    const int64_t score = load<int32_t>(&best_) + (large_ ? int64_t{128} << 23 : 0);
    return score << 31 | (kTokenMask - (token_of_lane_zero_ + best_lane_));
  }

 private:
  static constexpr int kQueue = 512;

  void run_queue() {
    run(kQueue);
    waiting_ -= kQueue;
    std::memcpy(lanes_, lanes_ + kQueue, kGroup * sizeof *lanes_);
    std::memcpy(weights_, weights_ + kQueue, kGroup * sizeof *weights_);
  }

  void run(int count) {
    word_ == 0   ? run_word<0>(count)
    : word_ == 1 ? run_word<1>(count)
    : word_ == 2 ? run_word<2>(count)
                 : run_word<3>(count);
  }

  template <int kWord>
  void run_word(int count) {
    for (int i = 0; i < count; i += kBatch) {
      U32 lanes[kInterleave], words[4][kInterleave];
      for (int v = 0; v < kInterleave; ++v) lanes[v] = load<U32>(lanes_ + i + v * kWidth);
      philox_.generate(lanes, words);
      F32 u[kInterleave];
      Mask hopeful = 0;
#pragma GCC unroll 8
      for (int v = 0; v < kInterleave; ++v) {
        u[v] = uniform(words[kWord][v]);
        // The noise is at least 1 - u less a cell, which rules out nearly every token without a logarithm.
        hopeful |=
            at_least(load<F32>(weights_ + i + v * kWidth) * scale_, ((1.0f - FineNoise::kCell) - u[v]) * to_beat_);
      }
      if (__builtin_expect(hopeful != 0, 0)) {
#pragma GCC unroll 8
        for (int v = 0; v < kInterleave; ++v) judge(i + v * kWidth, u[v]);
      }
    }
  }

  [[gnu::noinline]] void judge(int first, F32 u) {
    const F32 noise = fine_.refine(-exact_log(u), load<U32>(lanes_ + first) + token_of_lane_zero_);
    const F32 scores = load<F32>(weights_ + first) * scale_ / noise;
    for (Mask rest = at_least(scores, splat<F32>(best_)); rest; rest &= rest - 1) {
      const int i = __builtin_ctz(rest);
      if (scores[i] > best_ || (scores[i] == best_ && lanes_[first + i] < best_lane_)) {
        best_ = scores[i];
        best_lane_ = lanes_[first + i];
      }
    }
    to_beat_ = best_ * (1.0f - 0x1p-20f);  // the slack covers the rounding of the quotient and of the bound
    lightest_ = double{to_beat_} * FineNoise::kLowestCell / scale_;
  }

  Philox philox_;
  FineNoise fine_;
  int word_;
  uint32_t token_of_lane_zero_;  // modulo 2^32
  bool large_;
  float scale_;  // keeps the winning quotient clear of overflow and underflow
  float best_ = 0, to_beat_ = 0;
  double lightest_ = 0;  // wide, so that a bound among the denormals is rounded only once
  uint32_t best_lane_ = 0;
  int waiting_ = 0;
  alignas(64) uint32_t lanes_[kQueue + kGroup];
  alignas(64) float weights_[kQueue + kGroup];
};

// The lane-by-lane maximum of a group's bits. A negative weight, an infinity or a NaN makes it infinity or
// more.
template <class Format>
inline U32 group_maxima(const typename Format::Element* weights) {
  U32 maxima{};
#pragma GCC unroll 8
  for (int v = 0; v < kGroupVectors; ++v) {
    maxima = maximum(maxima, (U32)(Format::read(weights + v * kWidth) + 0.0f));  // -0.0 is a valid weight
  }
  return maxima;
}

// The ticket for `count` weights that lie within one row of the stream, from its element `element` on.
// `maxima` is scratch for one vector a group.
template <class Format>
int64_t race_segment(const typename Format::Element* weights, int64_t count, const RowNoise& noise, int64_t element,
                     int64_t token, float* maxima) {
  const int64_t whole_groups = count / kGroup;
  typename Format::Element tail[kGroup] = {};
  std::copy(weights + whole_groups * kGroup, weights + count, tail);

  U32 overall{};
  for (int64_t g = 0; g <= whole_groups; ++g) {
    const U32 group = group_maxima<Format>(g < whole_groups ? weights + g * kGroup : tail);
    store(maxima + g * kWidth, group);
    overall = maximum(overall, group);
  }
  const uint32_t largest_bits = largest_lane(overall);
  if (largest_bits >= 0x7F800000) return kInvalidTicket;
  if (largest_bits == 0) return kNoTicket;
  const float largest = load<float>(&largest_bits);

  Race race(noise, element, token, largest);
  const uint32_t first_lane = element % kLanes;

  // The heaviest token runs first, to set a score that prunes the rest.
  int64_t top = 0;
  while (!at_least(load<F32>(maxima + top * kWidth), splat<F32>(largest))) ++top;
  race.enter<Format>(top < whole_groups ? weights + top * kGroup : tail, kGroupVectors, first_lane + top * kGroup);
  race.run_all();

  for (int64_t g = 0; g <= whole_groups; ++g) {
    if (g == top || !at_least(load<F32>(maxima + g * kWidth), race.lightest_contender(first_lane + g * kGroup)))
      continue;
    race.enter<Format>(g < whole_groups ? weights + g * kGroup : tail, kGroupVectors, first_lane + g * kGroup);
  }
  race.run_all();
  return race.ticket();
}

// Races rows of `columns` weights, with scratch memory for at most one row of the stream.
template <class Format>
class RowRacer {
  using Element = typename Format::Element;

 public:
  RowRacer(int64_t columns, int64_t stride)
      : columns_(columns),
        stride_(stride),
        maxima_(new float[(groups_in(std::min(columns, kLanes)) + 1) * kWidth]),
        gathered_(stride == 1 ? nullptr : new Element[std::min(columns, kLanes)]) {}

  int64_t ticket(const Element* row, const RowNoise& noise, int64_t first_element, int64_t first_token) {
    int64_t best = kNoTicket;
    for (int64_t column = 0, count; column < columns_; column += count) {
      const int64_t element = first_element + column;
      count = std::min(columns_ - column, kLanes - element % kLanes);
      const Element* weights = row + column * stride_;
      if (gathered_) {
        for (int64_t i = 0; i < count; ++i) gathered_[i] = weights[i * stride_];
        weights = gathered_.get();
      }
      best = std::max(best, race_segment<Format>(weights, count, noise, element, first_token + column, maxima_.get()));
    }
    return best;
  }

 private:
  int64_t columns_, stride_;
  std::unique_ptr<float[]> maxima_;
  std::unique_ptr<Element[]> gathered_;
};

template <class Format>
void sample_probs_as(const ProbsJob& job, int64_t row_begin, int64_t row_end) {
  RowRacer<Format> racer(job.probs.columns, job.probs.column_stride);
  for (int64_t r = row_begin; r < row_end; ++r) {
    const auto* row = static_cast<const typename Format::Element*>(job.probs.data) + r * job.probs.row_stride;
    const uint64_t seed = job.streams.seeds[r], first_block = job.streams.first_block(r);
    const RowNoise noise{seed, first_block + job.extra_offset / 4, {seed, first_block, job.vocabulary}};
    job.tickets[r] = racer.ticket(row, noise, job.first_element, job.first_token);
  }
}

void sample_probs(const ProbsJob& job, int64_t row_begin, int64_t row_end) {
  FOR_FORMAT(job.probs.dtype, sample_probs_as, job, row_begin, row_end);
}
