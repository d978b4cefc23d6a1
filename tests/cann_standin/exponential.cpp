// The two exponential kernels: a plain reading of the stream's definition, with the hardware's hazards.
#include <algorithm>

#include "division.h"
#include "philox.h"
#include "tensors.h"

namespace {

constexpr int64_t kBlock = 256;

// Correctly rounded. The slow long double is needed only where the double lies next to a midpoint of two floats.
float logarithm(float u) {
  const double quick = std::log(double(u));
  return float(quick * (1 + 0x1p-50)) == float(quick * (1 - 0x1p-50)) ? quick : float(std::log(Value{u}));
}

// `error` moves the logarithm by that many ulps, up or down as the word decides.
float log_of_uniform(uint64_t seed, uint64_t block, int64_t lane, int which, int32_t error) {
  const uint32_t word = philox({uint32_t(block), uint32_t(block >> 32), uint32_t(lane), 0}, seed)[which];
  float log = logarithm(std::fmin(float(word) * 0x1p-32f + 0x1p-33f, 1 - 0x1p-24f));
  int32_t bits;
  std::memcpy(&bits, &log, sizeof bits);
  bits += word & 1 ? error : -error;
  std::memcpy(&log, &bits, sizeof bits);
  return log;
}

// The 950 reads the offset as unsigned, and rounds it up to a multiple of 4.
void fill_as_950(const aclTensor& self, uint64_t seed, uint64_t offset, float lambd) {
  const int32_t error = standin::get("log_error_ulps");
  for (int64_t i = 0, count = self.numel(); i < count; ++i) {
    const int64_t row = i / kLanes;
    self.set(i, -1 / lambd * log_of_uniform(seed, (offset + 3) / 4 + row / 4, i % kLanes, row % 4, error));
  }
}

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The A2 shares a row's blocks among its cores, and each stores tiles of up to six blocks. Its two faults follow:
// - A tile is stored whole if it starts at or before the end, so up to 1,536 elements past the end are written.
// - The last core runs a full share too. Its surplus lands on the start of the next row, and races with core 0.
void fill_as_a2(const aclTensor& self, uint64_t seed, uint64_t offset, float lambd, int64_t cores) {
  const int64_t count = self.numel(), blocks = std::min(ceil_div(count, kBlock), kLanes / kBlock);
  const int64_t used = ceil_div(blocks, ceil_div(blocks, cores)), share = ceil_div(blocks, used);
  const int32_t error = standin::get("log_error_ulps");
  const bool core_0_wins = standin::get("lucky_race");
  aclTensor memory = self;
  memory.shape = {count + 6 * kBlock}, memory.strides = {1};
  for (int64_t turn = 0; turn < used; ++turn) {
    const int64_t core = core_0_wins ? used - 1 - turn : turn;
    for (int64_t tile = core * share; tile < (core + 1) * share; tile += 6) {
      const int64_t length = std::min<int64_t>(6, (core + 1) * share - tile) * kBlock;
      for (int64_t row = 0, start; (start = (row * blocks + tile) * kBlock) <= count; ++row) {
        for (int64_t i = 0; i < length; ++i) {
          const float log = log_of_uniform(seed, offset / 4 + row / 4, tile * kBlock + i, row % 4, error);
          memory.set(start + i, vector_unit::divide(-log, lambd));
        }
      }
    }
  }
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
    fill_as_950(self, int64_t(seed.at(0)), uint64_t(int64_t(base.at(0))) + offset, lambd);
  };
  const std::string arguments =
      self->json() + "," + seed->json() + "," + base->json() + "," + std::to_string(offset) + "," + to_json(lambd);
  return plan(__func__, arguments, work, bytes, executor);
}

OPERATOR(aclnnSimThreadExponential, aclTensor* self, int64_t count, double lambd, int64_t seed, int64_t offset) {
  if (!self) return standin::fail(kNullPointer, "a null tensor");
  if (const int status = check_self(*self, lambd)) return status;
  if (!is_a2() && !(is_a5() && standin::cann_version() >= "9.1"))
    return standin::fail(561003, "this chip has no such kernel");
  if (count != self->numel()) return standin::fail(kTilingFailed, "count is not the number of elements");
  if (is_a2() && count != product(self->storage_shape))
    return standin::fail(kTilingFailed, "count is not the storage's size");
  if (is_a2() && offset % 4) return standin::fail(kInvalid, "the stand-in does not model such an offset");
  // The number of cores is part of the plan, and of the key under which CANN caches it.
  const auto work = [=, self = *self, a2 = is_a2(), cores = standin::vector_cores()] {
    if (count) a2 ? fill_as_a2(self, seed, offset, lambd, cores) : fill_as_950(self, seed, offset, lambd);
  };
  const std::string arguments = self->json() + "," + std::to_string(count) + "," + to_json(lambd) + "," +
                                std::to_string(seed) + "," + std::to_string(offset);
  return plan(__func__, arguments, work, bytes, executor);
}
