// multinomial with replacement: a search of the running sum of integer masses. definition/replacement.py defines it.

// 2^-e for `x` in [2^e, 2^(e + 1)).
inline float inverse_power(float x) {
  const int32_t bits = 0x7F000000 - (load<int32_t>(&x) & 0x7F800000);
  return load<float>(&bits);
}

// Writes the running sums of floor(weight * lift * unit * scale), whole groups of them, and gives the last.
inline int64_t add_up_masses(Row& row, float lift, float unit, float scale, int64_t* running) {
  int64_t total = 0;
  for (int64_t g = 0, end = row.groups(); g < end; ++g) {
    const float* weights = row.group(g);
    for (int i = 0; i < kGroup; ++i) running[g * kGroup + i] = total += int64_t(weights[i] * lift * unit * scale);
  }
  return total;
}

void replaced_tickets(const ReplacementJob& job, int64_t row_begin, int64_t row_end) {
  const int64_t columns = job.probs.columns;
  Row row(job.probs, row_end, columns, GivenWeights::kNothing);
  const std::unique_ptr<int64_t[]> running(new int64_t[groups_in(columns) * kGroup]);
  for (int64_t r = row_begin; r < row_end; ++r) {
    int64_t* tickets = job.tickets + r * job.count;
    ProbsSummary summary;
    row.open(r, 0, columns, summary);
    if (!summary.is_valid() || summary.largest() == 0) {
      std::fill_n(tickets, job.count, summary.is_valid() ? kNoTicket : kInvalidTicket);
      continue;
    }
    // Powers of two bring the largest weight into [1, 2), and then the sum near 2^60.
    const float lift = summary.largest() >= kLargeWeight ? 0x1p-64f : 0x1p64f;
    const float unit = inverse_power(summary.largest() * lift);
    const int64_t above_total = add_up_masses(row, lift, unit, 0x1p30f, running.get()) + columns;
    const int64_t total = add_up_masses(row, lift, unit, inverse_power(above_total) * 0x1p89f, running.get());
    for (int64_t i = 0; i < job.count; ++i) {
      const int64_t target = __int128{job.draws[r * job.count + i]} * total >> 62;
      const int64_t token = std::upper_bound(running.get(), running.get() + columns, target) - running.get();
      tickets[i] = int64_t{1} << 31 | (kTokenMask - token);
    }
  }
}
