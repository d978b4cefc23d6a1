// What each instruction set implements. docs/stream.md and docs/sampling.md define the values.
#pragma once

// The kernels' standard headers are all included here, before any `#pragma GCC target`. Otherwise the
// linker could keep an AVX copy of a shared inline function and run it on a CPU without AVX.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <vector>

#include "box.h"

namespace ascend {

constexpr int64_t kLanes = 159744;
constexpr int64_t kRound = 4 * kLanes;

constexpr uint32_t kMultiplier0 = 0xD2511F53, kMultiplier1 = 0xCD9E8D57;
constexpr uint32_t kKeyStep0 = 0x9E3779B9, kKeyStep1 = 0xBB67AE85;

enum class DType : int { kFloat32, kFloat16, kBFloat16 };

// Some of the elements of one piece of a tensor.
struct FillJob {
  void* out;  // the box's elements, contiguous
  DType dtype;
  uint64_t seed, first_block;
  float scale;  // -1 / lambd
  Box box;
  int64_t origin;      // the global index at which the piece starts
  int64_t begin, end;  // local indices
  int64_t lane_begin, lane_end;
};

struct Matrix {
  const void* data;
  DType dtype;
  int64_t columns, row_stride, column_stride;
};

// Row `r` draws from the stream at `seeds[r]` and `positions[r] * increment + extra_offset`.
struct RowStreams {
  const int64_t* seeds;
  const int64_t* positions;
  uint64_t increment, extra_offset;

  uint64_t first_block(int64_t row) const { return (positions[row] * increment + extra_offset) / 4; }
};

// A row's result is a ticket, as sampling/tickets.py describes. The larger of two tickets wins.
constexpr int64_t kNoTicket = 0;
constexpr int64_t kInvalidTicket = std::numeric_limits<int64_t>::max();
constexpr int64_t kTokenMask = 0x7FFFFFFF;

struct ProbsJob {
  Matrix probs;
  RowStreams streams;
  int64_t first_element, first_token;  // column 0's index in its piece, and in the vocabulary
  int64_t* tickets;
};

struct LogitsJob {
  Matrix logits;
  RowStreams streams;
  const float* temperature;
  const int64_t* top_k;  // null for none
  const float* top_p;    // null for none
  int64_t* tickets;
};

struct Kernels {
  const char* name;
  void (*fill)(const FillJob& job);
  // Philox words to values: the second half of `fill`, apart so that it can be tested on every input.
  void (*transform)(const uint32_t* words, int64_t count, float scale, DType dtype, void* out);
  void (*sample_probs)(const ProbsJob& job, int64_t row_begin, int64_t row_end);
  void (*sample_logits)(const LogitsJob& job, int64_t row_begin, int64_t row_end);
};

// Those that this CPU can run, fastest first.
std::vector<const Kernels*> supported_kernels();

inline float scale_for(double lambd) { return -1.0f / static_cast<float>(lambd); }

inline uint64_t fold_in(uint64_t seed, uint64_t id) {
  uint32_t c0 = id, c1 = id >> 32, c2 = 0, c3 = 1, k0 = seed, k1 = seed >> 32;
  for (int round = 0; round < 10; ++round, k0 += kKeyStep0, k1 += kKeyStep1) {
    const uint64_t p0 = uint64_t{kMultiplier0} * c0, p1 = uint64_t{kMultiplier1} * c2;
    c0 = (p1 >> 32) ^ c1 ^ k0;
    c2 = (p0 >> 32) ^ c3 ^ k1;
    c1 = p1;
    c3 = p0;
  }
  return uint64_t{c1} << 32 | c0;
}

}  // namespace ascend
