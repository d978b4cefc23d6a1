// The elements that one shard holds, as row-major indices of the whole tensor.
#pragma once

#include <array>
#include <cstdint>

namespace ascend {

// The counterpart of `Box` in box.py. Strides decrease, and the last is 1.
struct Box {
  static constexpr int kMaxRank = 9;

  int64_t first;
  int rank;
  std::array<int64_t, kMaxRank> sizes, strides;

  static Box whole(int64_t count) { return {0, 1, {count}, {1}}; }

  int64_t run_length() const { return sizes[rank - 1]; }

  int64_t count() const {
    int64_t product = 1;
    for (int d = 0; d < rank; ++d) product *= sizes[d];
    return product;
  }

  int64_t global_index(int64_t local) const {
    int64_t index = first;
    for (int d = rank - 1; d > 0; --d) {
      index += local % sizes[d] * strides[d];
      local /= sizes[d];
    }
    return index + local * strides[0];
  }

  // How many of the box's elements have a global index below `index`.
  int64_t count_before(int64_t index) const {
    int64_t rest = index - first, before = 0, inner = count();
    if (rest <= 0) return 0;
    for (int d = 0; d < rank - 1; ++d) {
      const int64_t step = rest / strides[d];
      if (step >= sizes[d]) return before + inner;
      inner /= sizes[d];
      before += step * inner;
      rest -= step * strides[d];
    }
    return before + (rest < inner ? rest : inner);
  }
};

}  // namespace ascend
