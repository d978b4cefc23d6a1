// The uniform operator in float32 and float64, and the 950's process-wide choice between two streams for it.
#include <algorithm>

#include "philox.h"
#include "tensors.h"

namespace {

// The halves of the first block's counter.
struct Counter {
  uint64_t low, high;
};

Words block_at(uint64_t low, uint64_t high, uint64_t seed) {
  return philox({uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)}, seed);
}

// Four elements in a row share a block, and each takes 23 bits. The A2's generator is closed: Huawei's tests say this.
void fill_line(const aclTensor& self, float from, float to, uint64_t seed, Counter first) {
  const int64_t period = standin::get("uniform_restarts_at");
  std::array<double, 1024> values;
  for (int64_t begin = 0, count = self.numel(); begin < count; begin += values.size()) {
    const int64_t length = std::min<int64_t>(values.size(), count - begin);
    for (int64_t i = 0; i < length; i += 4) {
      const int64_t block = (begin + i) / 4;
      const Words words = block_at(first.low + (period ? block % period : block), first.high, seed);
      for (int k = 0; k < 4; ++k) values[i + k] = float(words[k] & 0x7FFFFF) * 0x1p-23f * (to - from) + from;
    }
    self.store(begin, length, values.data());
  }
}

// The exponential's layout.
void fill_grid(const aclTensor& self, float from, float to, uint64_t seed, uint64_t offset) {
  for (int64_t i = 0, count = self.numel(); i < count; ++i) {
    const uint32_t word = block_at((offset + 3) / 4 + i / kLanes / 4, i % kLanes, seed)[i / kLanes % 4];
    const float value = (float(word) * 0x1p-32f + 0x1p-33f) * (to - from) + from;
    self.set(i, value == to ? from : value);
  }
}

// Phase 1 reads the mode, which came with CANN 9.1.
bool draws_grid(const aclTensor& self) {
  return is_a5() && standin::cann_version() >= "9.1" && self.dtype != kDouble && standin::get("random_mode");
}

// For the cast to float64, and on a 950 with tensors for the draw too.
bool uses_ai_cpu(const aclTensor& self) { return (is_a2() || is_a5()) && self.dtype == kDouble; }

int check(const aclTensor* self, double from, double to) {
  if (!self) return standin::fail(kNullPointer, "a null tensor");
  if (self->dtype != kFloat && self->dtype != kDouble) return standin::fail(kInvalid, "the stand-in lacks this dtype");
  return self->rank() > 8 || from > to ? standin::fail(kInvalid, "self's rank, or the bounds") : 0;
}

std::string bounds_json(double from, double to) { return "," + std::to_string(from) + "," + std::to_string(to) + ","; }

}  // namespace

extern "C" int aclnnSetPytorchRandom(int32_t mode) {
  standin::add("random_mode_sets", 1);
  standin::add("random_mode", mode - standin::get("random_mode"));
  return 0;
}

OPERATOR(aclnnInplaceUniform, const aclTensor* self, double from, double to, uint64_t seed, uint64_t offset) {
  if (const int status = check(self, from, to)) return status;
  const auto work = [=, self = *self, is_grid = draws_grid(*self)] {
    is_grid ? fill_grid(self, from, to, seed, offset) : fill_line(self, from, to, seed, {0, offset});
  };
  const std::string key = std::to_string(seed) + "," + std::to_string(offset);
  return plan(__func__, self->json() + bounds_json(from, to) + key, work, bytes, executor, uses_ai_cpu(*self));
}

OPERATOR(aclnnInplaceUniformTensor, const aclTensor* self, double from, double to, const aclTensor* seed,
         const aclTensor* base, uint64_t offset) {
  if (const int status = check(self, from, to)) return status;
  if (!seed || !base) return standin::fail(kNullPointer, "a null tensor");
  if (seed->dtype != kInt64 || base->dtype != kInt64) return standin::fail(kInvalid, "seed's or offset's dtype");
  if (!is_a2() && !is_a5()) return standin::fail(kInvalid, "this chip has no such kernel");
  const auto work = [=, self = *self, seed = *seed, base = *base, is_grid = draws_grid(*self), a2 = is_a2()] {
    const uint64_t key = int64_t(seed.at(0)), start = int64_t(base.at(0));
    // The 950 adds [0, offset] to the one-element tensor, which so lands in both halves of the counter.
    is_grid ? fill_grid(self, from, to, key, start + offset)
            : fill_line(self, from, to, key, {a2 ? 0 : start, start + offset});
  };
  const std::string key = seed->json() + "," + base->json() + "," + std::to_string(offset);
  return plan(__func__, self->json() + bounds_json(from, to) + key, work, bytes, executor, uses_ai_cpu(*self));
}
