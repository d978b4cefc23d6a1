// The two exponential kernels: a plain reading of the stream's definition, with the hardware's hazards.
#include <array>

#include "tensors.h"

namespace {

using Words = std::array<uint32_t, 4>;

Words philox(Words counter, uint64_t seed) {
  std::array<uint32_t, 2> key = {uint32_t(seed), uint32_t(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t left = 0xD2511F53ull * counter[0], right = 0xCD9E8D57ull * counter[2];
    counter = {uint32_t(right >> 32) ^ counter[1] ^ key[0], uint32_t(right), uint32_t(left >> 32) ^ counter[3] ^ key[1],
               uint32_t(left)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

// The hardware reads the offset as unsigned, and rounds it up to a multiple of 4.
float log_of_uniform(uint64_t seed, uint64_t offset, int64_t element) {
  const int64_t threads = 78 * 2048, row = element / threads;
  const uint64_t block = (offset + 3) / 4 + row / 4;
  const uint32_t word = philox({uint32_t(block), uint32_t(block >> 32), uint32_t(element % threads), 0}, seed)[row % 4];
  return std::log(Value{std::fmin(float(word) * 0x1p-32f + 0x1p-33f, 1 - 0x1p-24f)});
}

int check_self(const aclTensor& self, double lambd) {
  if (self.dtype != kFloat && self.dtype != kHalf && self.dtype != kBFloat16)
    return standin::fail(kInvalid, "self's dtype");
  if (lambd <= 0) return standin::fail(kInvalid, "lambd");
  if (self.rank() > 8) return standin::fail(kInvalid, "self's rank");
  // The real kernels go wrong silently here.
  if ((self.numel() - 1) * item_size(self.dtype) + 1 > INT32_MAX) return standin::fail(kInvalid, "above 2 GiB");
  return 0;
}

std::string to_json(double value) {
  char text[32];
  snprintf(text, sizeof text, "%.17g", value);
  return std::isinf(value) ? "Infinity" : text;
}

}  // namespace

#ifndef OLD_CANN
OPERATOR(aclnnStatelessExponentialTensor, aclTensor* self, const aclTensor* seed, const aclTensor* base, int64_t offset,
         double lambd) {
  if (!self || !seed || !base) return standin::fail(kNullPointer, "a null tensor");
  if (seed->dtype != kInt64 || base->dtype != kInt64) return standin::fail(kInvalid, "seed's or offset's dtype");
  if (const int status = check_self(*self, lambd)) return status;
  if (seed->rank() != 1 || base->rank() != 1) return standin::fail(kInvalid, "seed's or offset's rank");
  if (self->numel() != 0) {
    if (!is_a5()) return standin::fail(kNullPointer, "this chip has no such kernel");
    // Tiling counts the elements of the seed's storage, not of its view.
    if (product(seed->storage_shape) != 1 || base->numel() != 1)
      return standin::fail(kNullPointer, "seed's or offset's size");
    if (float(lambd) <= 0) return standin::fail(kNullPointer, "lambd in float32");
  }
  const auto work = [=, self = *self, seed = *seed, base = *base] {
    const uint64_t key = int64_t(seed.at(0)), total = uint64_t(int64_t(base.at(0))) + offset;
    for (int64_t i = 0, count = self.numel(); i < count; ++i)
      self.set(i, -1 / float(lambd) * log_of_uniform(key, total, i));
  };
  const std::string arguments =
      self->json() + "," + seed->json() + "," + base->json() + "," + std::to_string(offset) + "," + to_json(lambd);
  return plan(__func__, arguments, work, bytes, executor);
}
#endif

#ifndef OLDEST_CANN
OPERATOR(aclnnSimThreadExponential, aclTensor* self, int64_t count, double lambd, int64_t seed, int64_t offset) {
  if (!self) return standin::fail(kNullPointer, "a null tensor");
  if (const int status = check_self(*self, lambd)) return status;
  if (!is_a5() && !is_a2()) return standin::fail(561003, "this chip has no such kernel");
  if (count != self->numel()) return standin::fail(kTilingFailed, "count is not the number of elements");
  if (is_a2() && count != product(self->storage_shape))
    return standin::fail(kTilingFailed, "count is not the storage's size");
  const auto work = [=, self = *self, a2 = is_a2()] {
    for (int64_t i = 0; i < count; ++i) {
      const float log = log_of_uniform(seed, offset, i);
      self.set(i, a2 ? -log / float(lambd) : -1 / float(lambd) * log);
    }
    // The A2 stores whole tiles. This is the most that it can overrun.
    if (a2 && count) std::memset(self.address(count - 1) + item_size(self.dtype), 0xFF, 1536 * item_size(self.dtype));
  };
  const std::string arguments = self->json() + "," + std::to_string(count) + "," + to_json(lambd) + "," +
                                std::to_string(seed) + "," + std::to_string(offset);
  return plan(__func__, arguments, work, bytes, executor);
}
#endif
