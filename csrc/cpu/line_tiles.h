// The line a tile at a time, for draws that need each element's index or all of its digits.

// Neighbouring elements of a job. Their blocks lie in one epoch, and have at most a tile of words.
struct LineTile {
  int64_t local, index, count;  // the first element, here and in the whole tensor

  uint32_t first_block() const { return index / 4; }
  int64_t skipped() const { return index % 4; }  // words of the first block
  int64_t blocks() const { return (skipped() + count + 3) / 4; }
};

// Calls `body(tile, digits)`, where `digits[place]` draws that digit's words in the tile's epoch.
template <class Body>
void for_each_tile(const FillJob& job, Body body) {
  const int64_t run_length = job.box.run_length();
  for (int64_t local = job.begin; local < job.end;) {
    const Philox::Line line{uint32_t(job.box.global_index(local) >> 34)};
    const Philox digits[] = {
        {job.seed ^ kDigitSeeds[0], line}, {job.seed ^ kDigitSeeds[1], line}, {job.seed ^ kDigitSeeds[2], line}};
    const int64_t epoch_end = (int64_t{line.epoch} + 1) << 34;
    for (int64_t index; local < job.end && (index = job.box.global_index(local)) < epoch_end;) {
      const int64_t count =
          std::min({job.end - local, run_length - local % run_length, epoch_end - index, kTileLanes - index % 4});
      body(LineTile{local, index, count}, digits);
      local += count;
    }
  }
}
