// Philox4x32-10 for counters (block, lane, 0), many lanes at once.

constexpr int kInterleave = 4;  // independent vectors, to hide the latency of the multiplies
constexpr int kBatch = kInterleave * kWidth;

class Philox {
 public:
  // Only the lane varies, so half of the first two rounds is scalar. It is folded into the keys.
  Philox(uint64_t seed, uint64_t block) {
    uint32_t k0 = seed, k1 = seed >> 32;
    for (int round = 0; round < 10; ++round, k0 += kKeyStep0, k1 += kKeyStep1) {
      keys_[round][0] = k0;
      keys_[round][1] = k1;
    }
    const uint64_t first = uint64_t{kMultiplier0} * uint32_t(block);
    const uint64_t second = uint64_t{kMultiplier1} * (uint32_t(first >> 32) ^ keys_[0][1]);
    keys_[0][0] ^= block >> 32;
    keys_[1][0] ^= second >> 32;
    keys_[1][1] ^= first;
    keys_[2][0] ^= second;
  }

  // These round `count` up to whole batches.

  // One word of each of `count` lanes from `first` on.
  void neighbours(int word, uint32_t first, int64_t count, uint32_t* out) const {
    one_word(word, Neighbours{first}, count, out);
  }

  // One word of each of the listed lanes.
  void scattered(int word, const uint32_t* lanes, int64_t count, uint32_t* out) const {
    one_word(word, Listed{lanes}, count, out);
  }

  // All four words of `count` lanes from `first` on. Word `w` goes to `out + w * stride`.
  void blocks(uint32_t first, int64_t count, uint32_t* out, int64_t stride) const {
    run<0, 4>(Neighbours{first}, count, out, stride);
  }

 private:
  struct Neighbours {
    uint32_t first;
    U32 at(int64_t i, int v) const { return (lane_numbers() + uint32_t(first + i)) + uint32_t(v * kWidth); }
  };

  struct Listed {
    const uint32_t* lanes;
    U32 at(int64_t i, int v) const { return load<U32>(lanes + i + v * kWidth); }
  };

  template <class Lanes>
  void one_word(int word, Lanes lanes, int64_t count, uint32_t* out) const {
    word == 0   ? run<0, 1>(lanes, count, out, 0)
    : word == 1 ? run<1, 2>(lanes, count, out, 0)
    : word == 2 ? run<2, 3>(lanes, count, out, 0)
                : run<3, 4>(lanes, count, out, 0);
  }

  template <int kFirstWord, int kEndWord, class Lanes>
  [[gnu::noinline]] void run(Lanes source, int64_t count, uint32_t* out, int64_t stride) const {
    for (int64_t i = 0; i < count; i += kBatch) {
      U32 lanes[kInterleave], words[4][kInterleave];
      for (int v = 0; v < kInterleave; ++v) lanes[v] = source.at(i, v);
      generate(lanes, words);
#pragma GCC unroll 4
      for (int w = kFirstWord; w < kEndWord; ++w) {
#pragma GCC unroll 8
        for (int v = 0; v < kInterleave; ++v) store(out + w * stride + i + v * kWidth, words[w][v]);
      }
    }
  }

  // Writes word `w` of `lanes[v]` to `words[w][v]`. The compiler drops the work for words left unread.
  [[gnu::always_inline]] void generate(const U32 (&lanes)[kInterleave], U32 (&words)[4][kInterleave]) const {
    // Each round swaps the lanes of c0 and c2, and leaves c1 and c3 in the order that the next high halves have.
    U32 c0[kInterleave], c1[kInterleave], c2[kInterleave], c3[kInterleave];
#pragma GCC unroll 8
    for (int v = 0; v < kInterleave; ++v) {
      const Product first = multiply_wide(lanes[v], kMultiplier1);
      const Product second = multiply_wide(first.high ^ keys_[0][0], kMultiplier0);
      c0[v] = first.low ^ keys_[1][0];
      c1[v] = U32{};
      c2[v] = second.high ^ keys_[1][1];
      c3[v] = second.low;
    }
#pragma GCC unroll 8
    for (int round = 2; round < 10; ++round) {
#pragma GCC unroll 8
      for (int v = 0; v < kInterleave; ++v) {
        const Product p0 = multiply_wide(c0[v], kMultiplier0), p1 = multiply_wide(c2[v], kMultiplier1);
        c0[v] = mix(p1.high, c1[v], keys_[round][0]);
        c2[v] = mix(p0.high, c3[v], keys_[round][1]);
        c1[v] = p1.low;
        c3[v] = p0.low;
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kInterleave; ++v) {
      words[0][v] = c0[v];
      words[1][v] = swap_lanes(c1[v]);
      words[2][v] = c2[v];
      words[3][v] = swap_lanes(c3[v]);
    }
  }

  uint32_t keys_[10][2];
};
