// The word order `grid` of docs/stream.md: rounds of four rows, where a lane's Philox block has one word for each row.

using Tile = uint32_t[4 * kTileLanes];

// Bit `w` of `words` asks for word `w`. One word alone costs less.
inline void generate_tile(const Philox& philox, unsigned words, uint32_t first_lane, int64_t count, Tile& tile) {
  if (words & (words - 1)) return philox.blocks(first_lane, count, tile, kTileLanes);
  const int word = __builtin_ctz(words);
  philox.neighbours(word, first_lane, count, tile + word * kTileLanes);
}

// Walks the job's elements in one row of the stream, a run of neighbouring lanes at a time.
class RowCursor {
 public:
  static constexpr int64_t kFinished = int64_t{1} << 40;  // beyond every tile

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
inline void fill_round(const FillJob& job, const Transform& transform, int64_t round) {
  const Philox philox(job.seed, job.first_block + round);
  const int64_t width = job.draw.lanes, start = job.origin + round * 4 * width,
                item_size = ascend::item_size(job.draw.dtype);
  RowCursor rows[4] = {{job, start}, {job, start + width}, {job, start + 2 * width}, {job, start + 3 * width}};
  alignas(64) Tile tile;
  while (true) {
    const int64_t first = std::min({rows[0].lane, rows[1].lane, rows[2].lane, rows[3].lane});
    if (first == RowCursor::kFinished) return;
    int64_t count = 0;
    for (const RowCursor& row : rows) {
      if (row.lane < first + kBatch) count = std::max(count, std::min(row.run_end - first, kTileLanes));
    }
    count = (count + kBatch - 1) / kBatch * kBatch;
    unsigned words = 0;
    for (int w = 0; w < 4; ++w) {
      if (rows[w].lane >= first + count) continue;
      words |= 1 << w;
      prefetch<true>(static_cast<char*>(job.out) + rows[w].local * item_size, count * item_size);
    }
    generate_tile(philox, words, first, count, tile);
    for (int w = 0; w < 4; ++w) {
      // A row's runs are neighbours in `out`, so short ones are packed and transformed together.
      RowCursor& row = rows[w];
      if (row.lane >= first + count) continue;
      const int64_t local = row.local;
      uint32_t *lanes = tile + w * kTileLanes, *packed = lanes + (row.lane - first);
      while (row.lane < first + count) {
        const int64_t length = std::min(row.run_end, first + count) - row.lane;
        if (row.local > local) std::copy_n(lanes + (row.lane - first), length, packed + (row.local - local));
        row.advance(length);
      }
      transform(packed, row.local - local, static_cast<char*>(job.out) + local * item_size);
    }
  }
}

// For neighbours within one row, from this element of the piece on. Most fills are, and need no cursors.
inline void fill_in_one_row(const FillJob& job, const Transform& transform, int64_t element) {
  const int64_t row = element / job.draw.lanes;
  const Philox philox(job.seed, job.first_block + row / 4);
  const int word = row % 4;
  const int64_t lane = element % job.draw.lanes, item_size = ascend::item_size(job.draw.dtype);
  char* out = static_cast<char*>(job.out) + job.begin * item_size;
  alignas(64) uint32_t words[kTileLanes];
  for (int64_t i = 0, end = job.end - job.begin; i < end; i += kTileLanes) {
    const int64_t count = std::min(end - i, kTileLanes);
    prefetch<true>(out + i * item_size, count * item_size);
    philox.neighbours(word, lane + i, count, words);
    transform(words, count, out + i * item_size);
  }
}

inline void fill_grid(const FillJob& job, const Transform& transform) {
  const int64_t lanes = job.draw.lanes, element = job.box.first + job.begin - job.origin;
  const bool has_every_lane = job.lane_end - job.lane_begin == lanes;
  if (job.box.rank == 1 && has_every_lane && element % lanes + (job.end - job.begin) <= lanes) {
    return fill_in_one_row(job, transform, element);
  }
  for (int64_t local = job.begin; local < job.end;) {
    const int64_t round = (job.box.global_index(local) - job.origin) / (4 * lanes);
    fill_round(job, transform, round);
    local = job.box.count_before(job.origin + (round + 1) * 4 * lanes);
  }
}
