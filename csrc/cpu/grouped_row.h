// A row of logits, seen as the grouped race sees it: groups of 64 tokens, each with its largest logit.

constexpr int kRaceGroup = 64;

// The ranks down to one token. Tokens rank by logit, and of equal logits the earlier ranks higher.
struct Ranks {
  float lowest;      // the lowest logit
  int32_t last_tie;  // the last token with that logit

  static Ranks from(float lowest) { return {lowest, kTokenMask}; }
  static Ranks above(float logit, int32_t token) { return {logit, token - 1}; }

  I32 hold(F32 logits, I32 tokens) const { return (logits > lowest) | ((logits == lowest) & (tokens <= last_tie)); }
};

class GroupedRow {
 public:
  explicit GroupedRow(const Matrix& matrix)
      : matrix_(matrix),
        groups_((matrix.columns + kRaceGroup - 1) / kRaceGroup),
        maxima_(padded_groups(), -kInfinity),
        gathered_(matrix.column_stride == 1 ? 0 : matrix.columns * item_size(matrix.dtype)) {}

  // Reads row `r`, and gives its largest logit: NaN if it holds one.
  float open(int64_t r) { return FOR_FORMAT(matrix_.dtype, open_as, r * matrix_.row_stride); }

  int64_t columns() const { return matrix_.columns; }
  int64_t groups() const { return groups_; }
  int64_t padded_groups() const { return (groups_ + kWidth - 1) / kWidth * kWidth; }  // whole vectors of them
  const float* maxima() const { return maxima_.data(); }

  // Its logits, padded with -inf. Good until the next call.
  const float* group(int64_t g) {
    if ((g + 1) * kRaceGroup > columns()) return tail_;
    if (matrix_.dtype == DType::kFloat32) return static_cast<const float*>(elements_) + g * kRaceGroup;
    matrix_.dtype == DType::kFloat16 ? convert<Float16>(g) : convert<BFloat16>(g);
    return converted_;
  }

  float logit(int32_t token) { return group(token / kRaceGroup)[token % kRaceGroup]; }

  // Calls `visit(g)` for each group that may hold one of the ranks, in order, for as long as it returns true.
  template <class Visit>
  void for_each_group(Ranks ranks, Visit visit) const {
    for (int64_t first = 0; first < groups_; first += kWidth) {
      for (Mask live = less(may_hold(ranks, first), I32{}); live; live &= live - 1) {
        if (!visit(first + __builtin_ctz(live))) return;
      }
    }
  }

  // For the vector of groups from `first` on.
  I32 may_hold(Ranks ranks, int64_t first) const {
    return ranks.hold(load<F32>(&maxima_[first]), ((I32)lane_numbers() + int32_t(first)) * kRaceGroup);
  }

  static I32 tokens_at(int64_t g, int place) { return (I32)lane_numbers() + int32_t(g * kRaceGroup + place); }

 private:
  // The lane-by-lane maximum of a group. Its sum is added to `sums`, where a NaN then shows.
  template <class Format>
  [[gnu::always_inline]] static F32 read_group(const typename Format::Element* logits, F32& sums) {
    F32 largest = Format::read(logits), sum = largest;
#pragma GCC unroll 16
    for (int i = kWidth; i < kRaceGroup; i += kWidth) {
      const F32 next = Format::read(logits + i);
      largest = maximum(largest, next);
      sum += next;
    }
    sums += sum;
    return largest;
  }

  // Halves the lanes of two vectors, within each four lanes.
  static F32 merge(F32 a, F32 b) {
    const Pair halves = unzip((U32)a, (U32)b);
    return maximum((F32)halves.first, (F32)halves.second);
  }

  // The maxima of four groups at once take far fewer shuffles than each alone.
  static void store_maxima(const F32 (&four)[4], float* out) {
    typedef float Quad __attribute__((vector_size(16)));
    const F32 merged = merge(merge(four[0], four[1]), merge(four[2], four[3]));
    Quad largest = load<Quad>(&merged);
#pragma GCC unroll 4
    for (int i = 4; i < kWidth; i += 4)
      largest = maximum(largest, load<Quad>(reinterpret_cast<const float*>(&merged) + i));
    store(out, largest);
  }

  template <class Format>
  float open_as(int64_t first) {
    using Element = typename Format::Element;
    const Element* logits = static_cast<const Element*>(matrix_.data) + first;
    if (!gathered_.empty()) {
      for (int64_t i = 0; i < columns(); ++i) store(&gathered_[i * sizeof(Element)], logits[i * matrix_.column_stride]);
      logits = reinterpret_cast<const Element*>(gathered_.data());
    }
    elements_ = logits;
    const int64_t whole = columns() / kRaceGroup;
    float* maxima = maxima_.data();
    F32 sums{};
    int64_t g = 0;
    for (; g + 4 <= whole; g += 4) {
      F32 four[4];
      EACH_OF_FOUR(c) four[c] = read_group<Format>(logits + (g + c) * kRaceGroup, sums);
      store_maxima(four, maxima + g);
    }
    if (whole < groups_) read_tail<Format>(logits + whole * kRaceGroup, columns() % kRaceGroup);
    for (; g < groups_; ++g) maxima[g] = largest_lane(read_group<Float32>(group(g), sums));

    // Huge logits beside -inf also add up to NaN.
    if (less(sums != sums, I32{}) && holds_nan()) return std::numeric_limits<float>::quiet_NaN();
    F32 largest = splat<F32>(-kInfinity);
    for (g = 0; g < groups_; g += kWidth) largest = maximum(largest, load<F32>(maxima + g));
    return largest_lane(largest);
  }

  template <class Format>
  void read_tail(const typename Format::Element* logits, int32_t count) {
    typename Format::Element padded[kRaceGroup] = {};
    std::copy_n(logits, count, padded);
    for (int i = 0; i < kRaceGroup; i += kWidth) {
      store(tail_ + i, (I32)lane_numbers() < count - i ? Format::read(padded + i) : splat<F32>(-kInfinity));
    }
  }

  bool holds_nan() {
    I32 found{};
    for (int64_t g = 0; g < groups_; ++g) {
      const float* logits = group(g);
      for (int i = 0; i < kRaceGroup; i += kWidth) found |= load<F32>(logits + i) != load<F32>(logits + i);
    }
    return less(found, I32{});
  }

  template <class Format>
  void convert(int64_t g) {
    const auto* logits = static_cast<const typename Format::Element*>(elements_) + g * kRaceGroup;
    for (int i = 0; i < kRaceGroup; i += kWidth) store(converted_ + i, Format::read(logits + i));
  }

  Matrix matrix_;
  int64_t groups_;
  std::vector<float> maxima_;
  std::vector<char> gathered_;  // the row, if its logits are not neighbours in memory
  const void* elements_ = nullptr;
  alignas(64) float tail_[kRaceGroup], converted_[kRaceGroup];
};
