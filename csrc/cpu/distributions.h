// What words become. A distribution is a struct like `Exponential`, and a line in the table at the end.

struct Exponential {
  static constexpr int kReals = 1;  // lambd

  explicit Exponential(const double* reals) : scale(-1.0f / static_cast<float>(reals[0])) {}

  // Turns `count` vectors of words, a tile at most, into values.
  template <class Format>
  void transform(const uint32_t* words, int64_t count, typename Format::Element* out) const {
    scaled_logs<Format>(words, count, scale, out);
  }

  float scale;
};

constexpr Distribution kDistributions[] = {
    distribution<Exponential, fill_rounds>("exponential"),
};
