#include "vectors.h"

namespace {

LaneMask first_lanes(long count) { return count >= 128 ? ~LaneMask{0} : (LaneMask{1} << count) - 1; }

}  // namespace

uint64_t Vector::block_at(long repeat, long block) const {
  if (address % kBlockBytes) fault("a vector that is not aligned");
  return address + (repeat * repeat_stride + block * block_stride) * kBlockBytes;
}

char* Vector::whole_repeats(long count, long bytes) const {
  if (block_stride != 1) return nullptr;
  return in_buffer(block_at(0, 0), (count - 1) * repeat_stride * kBlockBytes + bytes);
}

const void* Vector::read(long repeat, long bytes, char (&scratch)[kRepeatBytes]) const {
  if (block_stride == 1) return in_buffer(block_at(repeat, 0), bytes);
  for (long block = 0; block * kBlockBytes < bytes; ++block) {
    std::memcpy(scratch + block * kBlockBytes, in_buffer(block_at(repeat, block), kBlockBytes), kBlockBytes);
  }
  return scratch;
}

void Vector::write(long repeat, const void* values, long element_bytes, LaneMask live) const {
  const long reach = reach_of(live);
  if (block_stride == 1 && live == first_lanes(reach)) {
    std::memcpy(in_buffer(block_at(repeat, 0), reach * element_bytes), values, reach * element_bytes);
    return;
  }
  for (long lane = 0; lane < reach; ++lane) {
    if (!(live >> lane & 1)) continue;
    const long offset = lane * element_bytes;
    const uint64_t place = block_at(repeat, offset / kBlockBytes) + offset % kBlockBytes;
    std::memcpy(in_buffer(place, element_bytes), static_cast<const char*>(values) + offset, element_bytes);
  }
}

LaneMask live_lanes(long repeat, long lanes) {
  if (is_counting()) return first_lanes(std::min<long>(lanes, core.mask[0] - repeat * lanes));
  return (LaneMask{core.mask[1]} << 64 | core.mask[0]) & first_lanes(lanes);
}

long Lanewise::run_whole_repeats(long repeats, Vector out, Vector x, Vector y) const {
  const long lanes = kRepeatBytes / std::max(out_bytes, in_bytes);
  const long count = is_counting() ? core.mask[0] / lanes : live_lanes(0, lanes) == first_lanes(lanes) ? repeats : 0;
  if (count == 0) return 0;
  char* to = out.whole_repeats(count, lanes * out_bytes);
  const char* a = x.whole_repeats(count, lanes * in_bytes);
  const char* b = y.whole_repeats(count, lanes * in_bytes);
  if (!to || !a || !b || lanes * out_bytes != kRepeatBytes) return 0;
  for (long repeat = 0; repeat < count; ++repeat) {
    const long step = repeat * kBlockBytes;
    alignas(32) char results[kRepeatBytes];
    compute(results, a + step * x.repeat_stride, b + step * y.repeat_stride, repeat);
    std::memcpy(to + step * out.repeat_stride, results, kRepeatBytes);
  }
  return count;
}

long Lanewise::run(uint64_t word, Vector out, Vector x, Vector y) const {
  const long lanes = kRepeatBytes / std::max(out_bytes, in_bytes);
  const long repeats = count_repeats(word, lanes);
  alignas(32) char results[kRepeatBytes], x_scratch[kRepeatBytes] = {}, y_scratch[kRepeatBytes] = {};
  for (long repeat = run_whole_repeats(repeats, out, x, y); repeat < repeats; ++repeat) {
    const LaneMask live = live_lanes(repeat, lanes);
    const long bytes = reach_of(live) * in_bytes;
    compute(results, x.read(repeat, bytes, x_scratch), y.read(repeat, bytes, y_scratch), repeat);
    out.write(repeat, results, out_bytes, live);
  }
  return repeats;
}

Instruction with_one_source(costs::Rate cost, Lanewise lanewise) {
  return [=](Operands operands) {
    const uint64_t word = operands[2];
    const Vector x = source_in(word, operands[1]);
    spend(cost, lanewise.run(word, destination_in(word, operands[0]), x, x));
  };
}

Instruction with_two_sources(costs::Rate cost, Lanewise lanewise) {
  return [=](Operands operands) {
    const Vector out = one_of_three(operands, 0);
    spend(cost, lanewise.run(operands[3], out, one_of_three(operands, 1), one_of_three(operands, 2)));
  };
}
