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

 private:
  uint32_t keys_[10][2];
};
