// Who leads a race. Each of these has
//
//   scale                           what `bar` is scaled by, to keep it clear of overflow and underflow
//   enter(weights, noise, tokens)   takes a vector of ascending tokens, and says whether the bar may have moved
//   bar()                           no token with a lower weight / noise can matter

constexpr float kLargeWeight = 0x1p16f;
constexpr int64_t kLargeRank = int64_t{128} << 23;

inline int64_t ticket_of(float score, bool is_large, uint32_t token) {
  return (load<int32_t>(&score) + (is_large ? kLargeRank : 0)) << 31 | (kTokenMask - token);
}

// The first argmax.
class Winner {
 public:
  explicit Winner(float largest) : scale(largest >= kLargeWeight ? 0x1p-64f : 0x1p64f) {}

  bool enter(F32 weights, F32 noise, U32 tokens) {
    const F32 scores = weights * scale / noise;
    const float score = largest_lane(scores);
    if (score < best_ || score == 0) return false;
    const uint32_t token = tokens[__builtin_ctz(at_least(scores, splat<F32>(score)))];
    token_ = score > best_ ? token : std::min(token, token_);
    best_ = score;
    return true;
  }

  float bar() const { return best_; }
  int64_t ticket() const { return ticket_of(best_, scale < 1, token_); }

  const float scale;

 private:
  uint32_t token_ = 0;
  float best_ = 0;
};

// The `count` best tickets. It keeps up to twice as many and then drops half, so each costs constant time.
class Leaders {
 public:
  static constexpr float scale = 0x1p64f;

  Leaders(int64_t count, int64_t columns)
      : count_(count), capacity_(std::min(2 * count, columns + 1)), tickets_(new int64_t[capacity_ + kWidth]) {}

  // Tickets count tokens from this one.
  void restart(uint32_t first_token) {
    first_token_ = first_token;
    size_ = 0;
    last_ = kNoTicket;
  }

  bool enter(F32 weights, F32 noise, U32 tokens) {
    const I32 is_large = weights >= kLargeWeight;
    const F32 scores = weights * (is_large ? splat<F32>(0x1p-64f) : splat<F32>(0x1p64f)) / noise;
    for (int i = 0; i < kWidth; ++i) {
      tickets_[size_] = ticket_of(scores[i], is_large[i], (tokens[i] - first_token_) & kTokenMask);
      size_ += scores[i] > 0 && tickets_[size_] > last_;
    }
    if (size_ < capacity_) return false;
    keep_the_best();
    return true;
  }

  // A ticket's rank is its score's bits at this scale, where that is finite.
  float bar() const {
    const int32_t bits = std::min<int64_t>(last_ >> 31, 0x7F000000);
    return load<float>(&bits);
  }

  // Best first, and then `kNoTicket` if there are too few.
  void write(int64_t* out) {
    if (size_ > count_) keep_the_best();
    std::sort(&tickets_[0], &tickets_[size_], std::greater<>());
    std::fill(std::copy_n(&tickets_[0], size_, out), out + count_, kNoTicket);
  }

 private:
  void keep_the_best() {
    std::nth_element(&tickets_[0], &tickets_[count_ - 1], &tickets_[0] + size_, std::greater<>());
    size_ = count_;
    last_ = tickets_[count_ - 1];
  }

  const int64_t count_, capacity_;
  std::unique_ptr<int64_t[]> tickets_;
  uint32_t first_token_ = 0;
  int64_t size_ = 0, last_ = kNoTicket;
};
