// Finds where a running total over values, from the largest down, reaches an amount, without sorting them.

// Floats in order, as integers. It is its own inverse.
inline int32_t in_order(int32_t bits) { return bits < 0 ? bits ^ 0x7FFFFFFF : bits; }

// A measure that counts values.
class Count {
 public:
  Count() : counts_() {}

  void add(F32, I32 chosen) { counts_ -= chosen; }
  int64_t total() { return sum_of_lanes(counts_); }
  static int64_t each(float) { return 1; }

 private:
  I32 counts_;
};

struct Selected {
  float value;
  int64_t ties;  // how many of the values equal to it the amount needs
};

// Scratch memory for a list of values, which `select` uses up.
class Candidates {
 public:
  explicit Candidates(int64_t capacity) : capacity_(capacity) {}

  // Room for `capacity` values and one more vector. Rows that need no selection never pay for it.
  float* values() {
    if (!values_) values_.reset(new float[capacity_ + kWidth]);
    return values_.get();
  }

  // Lists the row's values from `lowest` up, and says how many there are.
  int64_t gather(Row& row, float lowest) {
    float* list = values();
    int64_t count = 0;
    for (int64_t g = 0, end = row.groups(); g < end; ++g) {
      if (!row.reaches(g, lowest)) continue;
      const float* group = row.group(g);
      for (int i = 0; i < kGroup; i += kWidth) {
        const F32 vector = load<F32>(group + i);
        count += append(list + count, vector, at_least(vector, splat<F32>(lowest)));
      }
    }
    return count;
  }

  // Quickselect over the first `count` values, whose measure must be at least `amount`, which is positive. After a
  // pivot that removes less than a quarter of them, the next one halves the range of floats that is left. That can
  // happen 32 times, so no input takes more than about 70 times `count` steps.
  template <class Measure, class... Arguments>
  Selected select(int64_t count, int64_t amount, const Arguments&... arguments) {
    float* list = values();
    int64_t low = in_order(0xFF800000), high = in_order(0x7F800000);
    for (bool bisect = false;;) {
      store(list + count, splat<F32>(std::numeric_limits<float>::quiet_NaN()));  // on neither side of any pivot
      const int32_t middle = in_order((low + high) >> 1);
      const float pivot = bisect ? load<float>(&middle) : median(list[count / 4], list[count / 2], list[count * 3 / 4]);

      Measure higher{arguments...};
      Count equal;
      for (int64_t i = 0; i < count; i += kWidth) {
        const F32 vector = load<F32>(list + i);
        higher.add(vector, vector > pivot);
        equal.add(vector, vector == pivot);
      }
      const int64_t above = higher.total(), ties = equal.total(), each = ties ? higher.each(pivot) : 0;
      const bool is_above = above >= amount;
      if (is_above) {
        low = in_order(load<int32_t>(&pivot)) + 1;
      } else {
        if (above + ties * each >= amount) return {pivot, (amount - above + each - 1) / each};
        amount -= above + ties * each;
        high = in_order(load<int32_t>(&pivot)) - 1;
      }

      int64_t kept = 0;
      const float sign = is_above ? 1 : -1;
      for (int64_t i = 0; i < count; i += kWidth) {
        const F32 vector = load<F32>(list + i);
        kept += append(list + kept, vector, less(vector * sign > pivot * sign, I32{}));
      }
      bisect = !bisect && 4 * kept > 3 * count;
      count = kept;
    }
  }

 private:
  static int append(float* end, F32 vector, Mask keep) {
    store(end, compress((U32)vector, keep));
    return count_of(keep);
  }

  static float median(float a, float b, float c) { return std::max(std::min(a, b), std::min(std::max(a, b), c)); }

  int64_t capacity_;
  std::unique_ptr<float[]> values_;
};
