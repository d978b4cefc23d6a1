// What each instruction set implements. docs/stream.md and docs/sampling.md define the values.
#pragma once

// The kernels' standard headers are all included here, before any `#pragma GCC target`. Otherwise the
// linker could keep an AVX copy of a shared inline function and run it on a CPU without AVX.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <type_traits>
#include <vector>

#include "box.h"

namespace ascend {

// The grid of the exponential's stream, from which the samplers take their noise.
constexpr int64_t kLanes = 159744;
constexpr int64_t kRound = 4 * kLanes;

constexpr uint32_t kMultiplier0 = 0xD2511F53, kMultiplier1 = 0xCD9E8D57;
constexpr uint32_t kKeyStep0 = 0x9E3779B9, kKeyStep1 = 0xBB67AE85;

// An integer's sign does not change how it is stored, and a bool is a byte.
enum class DType : int { kFloat32, kFloat16, kBFloat16, kInt8, kInt16, kInt32, kInt64, kFloat64 };

constexpr unsigned bit_of(DType dtype) { return 1u << int(dtype); }

// Whether its values are worked out in float32.
constexpr bool is_float(DType dtype) { return dtype < DType::kInt8; }

constexpr int64_t item_size(DType dtype) {
  constexpr int8_t kSizes[] = {4, 2, 2, 1, 2, 4, 8, 8};
  return kSizes[int(dtype)];
}

constexpr int64_t kLaneStep = 256;  // threads share a grid's lanes in whole tiles

// Which words a fill draws, and what they become.
struct Draw {
  static constexpr int kMaxReals = 21;

  int distribution;  // an index into `Kernels::distributions`
  DType dtype;
  std::array<double, kMaxReals> reals;  // `Draw.parameters` of definition/distributions.py
  const void* operand = nullptr;        // laid out as the result is
  int64_t operand_item_size = 0;
  int64_t lanes = 0;  // of the word order's grid, a multiple of kLaneStep; 0 for the line
};

// Some of the elements of one piece of a tensor.
struct FillJob {
  void* out;  // the box's elements, contiguous
  Draw draw;
  uint64_t seed, first_block;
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

// Row `r` draws from the stream at `seeds[r]` and `positions[r] * increment`.
struct RowStreams {
  const int64_t* seeds;
  const int64_t* positions;
  uint64_t increment;

  uint64_t first_block(int64_t row) const { return positions[row] * increment / 4; }
};

// A row's result is a ticket, as definition/tickets.py describes. The larger of two tickets wins.
constexpr int64_t kNoTicket = 0;
constexpr int64_t kInvalidTicket = std::numeric_limits<int64_t>::max();
constexpr int64_t kTokenMask = 0x7FFFFFFF;

struct ProbsJob {
  Matrix probs;
  RowStreams streams;
  uint64_t extra_offset;               // of the piece that holds the columns
  int64_t first_element, first_token;  // column 0's index in that piece, and in the vocabulary
  int64_t vocabulary;
  int64_t* tickets;
};

// Elements `begin` to `end` of a tensor are a fill of their own.
struct Piece {
  int64_t begin, end;
  uint64_t extra_offset;
};

// The noise is one fill for the whole matrix, or with `is_per_row` one for each row.
struct TopJob {
  Matrix probs;
  const int64_t* seeds;
  bool is_per_row;
  uint64_t offset;
  const Piece *pieces, *pieces_end;  // of one fill
  int64_t count;
  int64_t* tickets;  // `count` for each row
};

// A value for each row. A filter that is off in every row may be null.
struct Settings {
  const float* temperature;
  const int64_t* top_k;
  const float *top_p, *min_p;
};

struct LogitsJob {
  Matrix logits;
  RowStreams streams;
  Settings settings;
  int64_t* tickets;
};

// The results are those of `Kept` in definition/sampling.py.
struct KeptJob {
  Matrix logits;
  Settings settings;
  uint8_t* mask;
  int64_t* mass;
  float* largest;
};

struct Distribution {
  const char* name;
  int reals;        // how many it takes
  unsigned dtypes;  // a bit for each that it gives
  bool takes_operand;
  bool fits_a_grid;  // and else it needs the line, where an element's neighbours share its block
  void (*fill)(const FillJob& job);
  // Philox words to values: the second half of `fill`, apart so that it can be tested on every input. It may be null.
  void (*transform)(const uint32_t* words, int64_t count, const Draw& draw, void* out);

  bool gives(DType dtype) const { return dtypes & bit_of(dtype); }
};

// These need the standard floating-point mode, which run.h sets.
struct Kernels {
  const char* name;
  const Distribution* distributions;  // the same list for every instruction set
  int distribution_count;
  void (*sample_probs)(const ProbsJob& job, int64_t row_begin, int64_t row_end);
  void (*top_tickets)(const TopJob& job, int64_t row_begin, int64_t row_end);
  void (*sample_logits)(const LogitsJob& job, int64_t row_begin, int64_t row_end);
  void (*kept_tokens)(const KeptJob& job, int64_t row_begin, int64_t row_end);
};

// Those that this CPU can run, fastest first.
std::vector<const Kernels*> supported_kernels();

inline std::array<uint32_t, 4> philox_block(uint64_t seed, uint64_t counter_low, uint64_t counter_high) {
  uint32_t c0 = counter_low, c1 = counter_low >> 32, c2 = counter_high, c3 = counter_high >> 32;
  uint32_t k0 = seed, k1 = seed >> 32;
  for (int round = 0; round < 10; ++round, k0 += kKeyStep0, k1 += kKeyStep1) {
    const uint64_t p0 = uint64_t{kMultiplier0} * c0, p1 = uint64_t{kMultiplier1} * c2;
    c0 = (p1 >> 32) ^ c1 ^ k0;
    c2 = (p0 >> 32) ^ c3 ^ k1;
    c1 = p1;
    c3 = p0;
  }
  return {c0, c1, c2, c3};
}

inline uint64_t fold_in(uint64_t seed, uint64_t id) {
  const auto words = philox_block(seed, id, uint64_t{1} << 32);
  return uint64_t{words[1]} << 32 | words[0];
}

}  // namespace ascend
