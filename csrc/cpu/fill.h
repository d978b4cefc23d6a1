// The exponential fill.

constexpr int64_t kTileLanes = 256;  // the words of a tile stay in L1 until they are transformed
constexpr int kTileVectors = kTileLanes / kWidth;

// Away from a midpoint between two 16-bit values, the rough logarithm rounds as the exact one does.
template <class Format>
inline U16 to_16_bits(Reduced parts, float scale) {
  constexpr uint32_t kMidpoint = 1 << (Format::kDroppedBits - 1);
  const F32 rough = rough_log(parts) * scale;
  const U32 distance = ((U32)rough + (kMidpoint + kRoughLogSteps)) & (2 * kMidpoint - 1);
  const Mask unsure = less((I32)distance, splat<I32>(2 * kRoughLogSteps + 1)) | Format::rounds_elsewhere(rough);
  return Format::pack(__builtin_expect(unsure != 0, 0) ? ExactLog::start(parts).finish() * scale : rough);
}

template <class Format>
inline void transform_vectors(const uint32_t* words, int count, float scale, typename Format::Element* out) {
  Reduced parts[kTileVectors];
  for (int v = 0; v < count; ++v) parts[v] = reduce(uniform(load<U32>(words + v * kWidth)));
  if constexpr (sizeof *out == 2) {
    for (int v = 0; v < count; ++v) store(out + v * kWidth, to_16_bits<Format>(parts[v], scale));
  } else {
    ExactLog logs[kTileVectors];
    for (int v = 0; v < count; ++v) logs[v] = ExactLog::start(parts[v]);
    for (int v = 0; v < count; ++v) store(out + v * kWidth, logs[v].finish() * scale);
  }
}

template <class Format>
void transform_as(const uint32_t* words, int64_t count, float scale, void* destination) {
  auto* out = static_cast<typename Format::Element*>(destination);
  const int64_t whole = count / kWidth * kWidth;
  for (int64_t i = 0; i < whole; i += kTileLanes) {
    transform_vectors<Format>(words + i, std::min(whole - i, kTileLanes) / kWidth, scale, out + i);
  }
  if (whole < count) {
    uint32_t last[kWidth] = {};
    typename Format::Element values[kWidth];
    std::copy(words + whole, words + count, last);
    transform_vectors<Format>(last, 1, scale, values);
    std::copy_n(values, count - whole, out + whole);
  }
}

void transform(const uint32_t* words, int64_t count, float scale, DType dtype, void* out) {
  FOR_FORMAT(dtype, transform_as, words, count, scale, out);
}

using Tile = uint32_t[4][kTileLanes];

// Bit `w` of `kWords` asks for word `w`.
template <unsigned kWords>
void generate_words(const Philox& philox, uint32_t first_lane, int64_t count, Tile& tile) {
  for (int64_t i = 0; i < count; i += kBatch) {
    U32 lanes[kInterleave], words[4][kInterleave];
    for (int v = 0; v < kInterleave; ++v) lanes[v] = lane_numbers() + uint32_t(first_lane + i + v * kWidth);
    philox.generate(lanes, words);
#pragma GCC unroll 4
    for (int w = 0; w < 4; ++w) {
      if (!(kWords >> w & 1)) continue;
#pragma GCC unroll 8
      for (int v = 0; v < kInterleave; ++v) store(&tile[w][i + v * kWidth], words[w][v]);
    }
  }
}

inline void generate_tile(const Philox& philox, unsigned words, uint32_t first_lane, int64_t count, Tile& tile) {
  switch (words) {
    case 1:
      return generate_words<1>(philox, first_lane, count, tile);
    case 2:
      return generate_words<2>(philox, first_lane, count, tile);
    case 4:
      return generate_words<4>(philox, first_lane, count, tile);
    case 8:
      return generate_words<8>(philox, first_lane, count, tile);
    default:
      return generate_words<15>(philox, first_lane, count, tile);
  }
}

// Walks the job's elements in one row of the stream, a run of neighbouring lanes at a time.
class RowCursor {
 public:
  static constexpr int64_t kFinished = 2 * kLanes;  // beyond every tile

  int64_t local, lane, run_end;

  RowCursor(const FillJob& job, int64_t row_start)
      : local(std::max(job.begin, job.box.count_before(row_start + job.lane_begin))),
        box_(job.box),
        row_start_(row_start),
        end_(std::min(job.end, job.box.count_before(row_start + job.lane_end))) {
    find_run();
  }

  void advance(int64_t count) {
    local += count;
    lane += count;
    if (lane == run_end) find_run();
  }

 private:
  void find_run() {
    lane = run_end = kFinished;
    if (local >= end_) return;
    lane = box_.global_index(local) - row_start_;
    run_end = lane + std::min(end_ - local, box_.run_length() - local % box_.run_length());
  }

  const Box& box_;
  int64_t row_start_, end_;
};

// The four rows of a round share their Philox blocks, so they are swept together.
inline void fill_round(const FillJob& job, int64_t round) {
  const Philox philox(job.seed, job.first_block + round);
  const int64_t start = job.origin + round * kRound, item_size = job.dtype == DType::kFloat32 ? 4 : 2;
  RowCursor rows[4] = {{job, start}, {job, start + kLanes}, {job, start + 2 * kLanes}, {job, start + 3 * kLanes}};
  alignas(64) Tile tile;
  while (true) {
    const int64_t first = std::min({rows[0].lane, rows[1].lane, rows[2].lane, rows[3].lane});
    if (first == RowCursor::kFinished) return;
    int64_t count = 0;
    unsigned words = 0;
    for (int w = 0; w < 4; ++w) {
      if (rows[w].lane >= first + kTileLanes) continue;
      words |= 1 << w;
      count = std::max(count, std::min(rows[w].run_end - first, kTileLanes));
    }
    count = (count + kBatch - 1) / kBatch * kBatch;
    for (int w = 0; w < 4; ++w) {
      // Four short bursts of stores defeat the CPU's own prefetcher.
      const char* out = static_cast<char*>(job.out) + rows[w].local * item_size;
      if (words >> w & 1)
        for (int64_t byte = 0; byte < count * item_size; byte += 64) __builtin_prefetch(out + byte, 1);
    }
    generate_tile(philox, words, first, count, tile);
    for (int w = 0; w < 4; ++w) {
      for (RowCursor& row = rows[w]; row.lane < first + count;) {
        const int64_t length = std::min(row.run_end, first + count) - row.lane;
        void* out = static_cast<char*>(job.out) + row.local * item_size;
        transform(&tile[w][row.lane - first], length, job.scale, job.dtype, out);
        row.advance(length);
      }
    }
  }
}

void fill(const FillJob& job) {
  for (int64_t local = job.begin; local < job.end;) {
    const int64_t round = (job.box.global_index(local) - job.origin) / kRound;
    fill_round(job, round);
    local = job.box.count_before(job.origin + (round + 1) * kRound);
  }
}
