// The tile loop: from any number of words to values, for any distribution.

constexpr int64_t kTileLanes = 256;  // the words of a tile stay in L1 until they are transformed
constexpr int kTileVectors = kTileLanes / kWidth;

template <class Format, class Values>
void transform_as(const Values& values, const uint32_t* words, int64_t count, void* destination) {
  auto* out = static_cast<typename Format::Element*>(destination);
  const int64_t whole = count / kWidth * kWidth;
  for (int64_t i = 0; i < whole; i += kTileLanes) {
    values.template transform<Format>(words + i, std::min(whole - i, kTileLanes) / kWidth, out + i);
  }
  if (whole < count) {
    uint32_t last_words[kWidth] = {};
    typename Format::Element last[kWidth];
    std::copy(words + whole, words + count, last_words);
    values.template transform<Format>(last_words, 1, last);
    std::copy_n(last, count - whole, out + whole);
  }
}

// A distribution with its parameters and dtype. Layouts see only this, so each is compiled once.
class Transform {
 public:
  template <class Values>
  Transform(const Values& values, DType dtype) : values_(&values), apply_(FOR_FORMAT(dtype, applier, values)) {}

  void operator()(const uint32_t* words, int64_t count, void* out) const { apply_(values_, words, count, out); }

 private:
  using Apply = void (*)(const void* values, const uint32_t* words, int64_t count, void* out);

  template <class Format, class Values>
  static void apply(const void* values, const uint32_t* words, int64_t count, void* out) {
    transform_as<Format>(*static_cast<const Values*>(values), words, count, out);
  }

  template <class Format, class Values>
  static Apply applier(const Values&) {
    return apply<Format, Values>;
  }

  const void* values_;
  Apply apply_;
};

// Says which words a job's elements get, and hands them to `transform`.
using Layout = void(const FillJob& job, const Transform& transform);

template <class Values, Layout layout>
void fill_with(const FillJob& job) {
  const Values values(job.draw.reals.data());
  layout(job, Transform(values, job.draw.dtype));
}

template <class Values>
void transform_with(const uint32_t* words, int64_t count, const Draw& draw, void* out) {
  const Values values(draw.reals.data());
  Transform(values, draw.dtype)(words, count, out);
}

template <class Values, Layout layout>
constexpr Distribution distribution(const char* name) {
  static_assert(Values::kReals <= Draw::kMaxReals);
  return {name, Values::kReals, fill_with<Values, layout>, transform_with<Values>};
}
