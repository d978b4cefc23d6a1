// The grouped race on rows of one group, as a router's are. Alone, such a row is one long chain of waits, so here each
// lane of a vector takes a row. It serves the rows with no filter at an ordinary temperature.

class ShortRows {
 public:
  explicit ShortRows(const GroupedJob& job) : job_(job), columns_(job.logits.columns) {
    for (const Setting& setting : job.settings) settings_vary_ |= setting.values != nullptr;
  }

  // Writes the tickets of those that it serves among the `kWidth` rows from `first` on, and returns their lanes.
  Mask sample(int64_t first) {
    F32 temperatures = splat<F32>(1.0f);
    I32 is_served{};
    for (int lane = 0; lane < kWidth; ++lane) {
      const bool is_like_the_first = lane > 0 && !settings_vary_;
      is_served[lane] = is_like_the_first ? is_served[0] : -has_plain_settings(first + lane);
      if (is_served[lane]) temperatures[lane] = job_.settings[kTemperature].of(first + lane);
    }
    if (!less(is_served, I32{})) return 0;

    FOR_FORMAT(job_.logits.dtype, read, first);
    F32 largest = splat<F32>(-kInfinity);
    for (int token = 0; token < columns_; ++token) {
      is_served &= logits_[token] < kInfinity;  // false for a NaN too
      largest = maximum(largest, logits_[token]);
    }
    is_served &= largest > -kInfinity;

    const I32 winners = find_winners(first, largest, 1.0f / temperatures);
    for (int lane = 0; lane < kWidth; ++lane) {
      if (is_served[lane]) job_.tickets[first + lane] = ticket_without_score(winners[lane]);
    }
    return less(is_served, I32{});
  }

 private:
  bool has_plain_settings(int64_t r) const {
    const Settings& settings = job_.settings;
    const double top_k = settings[kTopK].of(r);
    const bool keeps_all =
        (top_k <= 0 || top_k >= columns_) && settings[kTopP].of(r) == 1 && settings[kMinP].of(r) == 0;
    return keeps_all && are_allowed(settings, r) && Exponents::is_ordinary(settings[kTemperature].of(r));
  }

  template <class Format>
  void read(int64_t first) {
    using Element = typename Format::Element;
    const Matrix& matrix = job_.logits;
    Element by_token[kRaceGroup][kWidth];
    for (int lane = 0; lane < kWidth; ++lane) {
      const Element* row = static_cast<const Element*>(matrix.data) + (first + lane) * matrix.row_stride;
      for (int token = 0; token < columns_; ++token) by_token[token][lane] = row[token * matrix.column_stride];
    }
    for (int token = 0; token < columns_; ++token) logits_[token] = Format::read(by_token[token]);
  }

  I32 find_winners(int64_t first, F32 largest, F32 reciprocals) const {
    const PhiloxOfRows philox(job_.streams.seeds + first, job_.streams.positions + first);
    alignas(64) uint32_t words[kRaceGroup][kWidth];
    philox.block(0, kGroupDomain, words[0], 16 * kWidth);
    const U32 group_words = load<U32>(words[0]);
    for (int block = 0; block < std::min(columns_, 16); ++block) {
      philox.block(block, kTokenDomain, words[block], 16 * kWidth);
    }

    // A loop for each logarithm, so that the CPU can overlap those of several tokens.
    F32 noise[kRaceGroup];
    for (int token = 0; token < columns_; ++token) noise[token] = least_noise(group_words, load<U32>(words[token]));
    for (int token = 0; token < columns_; ++token) {
      noise[token] += excess_noise(group_words, load<U32>(words[token]), splat<U32>(uint32_t(token)));
    }

    F32 best = splat<F32>(-kInfinity);
    I32 winners{};
    for (int token = 0; token < columns_; ++token) {
      const F32 scores = (logits_[token] - largest) * reciprocals - log_of(split(noise[token]));
      const I32 is_better = scores > best;
      best = is_better ? scores : best;
      winners = is_better ? splat<I32>(token) : winners;
    }
    return winners;
  }

  const GroupedJob& job_;
  int columns_;
  bool settings_vary_ = false;
  F32 logits_[kRaceGroup];
};
