// Sums, maxima and minima of each pair of lanes, of each block, or of each repeat.
// Operands: out, x, the word, and for a whole repeat a mode.
#include <cmath>

#include "numbers.h"
#include "vectors.h"

namespace {

// Calls `visit(values, group, repeat)` for each group of `width` lanes that has a live one. Dead lanes read as
// `neutral`.
template <class T, class Visit>
void for_each_group(Operands operands, costs::Rate cost, long width, T neutral, Visit visit) {
  constexpr long kCount = kLanes<T, T>;
  const uint64_t word = operands[2];
  const Vector x{operands[1], field(word, 16, 16), field(word, 32, 16)};
  const long repeats = count_repeats(word, kCount);
  for (long repeat = 0; repeat < repeats; ++repeat) {
    const LaneMask live = live_lanes(repeat, kCount);
    alignas(32) char scratch[kRepeatBytes];
    const T* source = static_cast<const T*>(x.read(repeat, reach_of(live) * sizeof(T), scratch));
    T values[kCount];
    for (long lane = 0; lane < kCount; ++lane) values[lane] = live >> lane & 1 ? source[lane] : neutral;
    for (long first = 0; first < kCount; first += width) {
      const bool has_live_lane = live >> first << (128 - width);
      if (has_live_lane) visit(values + first, first / width, repeat);
    }
  }
  spend(cost, repeats);
}

// Where a repeat's `count` results go.
template <class T>
T* results_of(Operands operands, long repeat, long count) {
  return elements_at<T>(operands[0] + repeat * field(operands[2], 0, 16) * count * sizeof(T), count);
}

// Neighbours first, as a tree.
template <class T>
T add_up(T* values, long count) {
  for (long step = 1; step < count; step *= 2) {
    for (long lane = 0; lane < count; lane += 2 * step) values[lane] = values[lane] + values[lane + step];
  }
  return values[0];
}

template <class T>
Instruction sum_groups(costs::Rate cost, long width) {
  return [=](Operands operands) {
    for_each_group<T>(operands, cost, width, 0, [&](T* values, long group, long repeat) {
      results_of<T>(operands, repeat, kLanes<T, T> / width)[group] = add_up(values, width);
    });
  };
}

// With a mode, the repeats' sums are added up in a register, and nothing is written.
template <class T>
void sum_repeats(Operands operands) {
  constexpr long kCount = kLanes<T, T>;
  if (!operands[3]) return sum_groups<T>(costs::kSumRepeat, kCount)(operands);
  T total = 0;
  const auto accumulate = [&](T* values, long, long) { total = total + add_up(values, kCount); };
  for_each_group<T>(operands, costs::kSumRepeat, kCount, 0, accumulate);
  core.sum = to_bits(total);
}

// `sign` is 1 for a maximum, and -1 for a minimum. A NaN wins, and the first of equals.
bool beats(float challenger, float holder, float sign) {
  return holder == holder && !(sign * challenger <= sign * holder);
}

template <class T>
long place_of_extreme(const T* values, long count, float sign) {
  long place = 0;
  for (long lane = 1; lane < count; ++lane) {
    if (beats(values[lane], values[place], sign)) place = lane;
  }
  return place;
}

template <class T>
Instruction extreme_of_blocks(float sign) {
  return [=](Operands operands) {
    constexpr long kWidth = kBlockBytes / sizeof(T);
    const auto write = [&](T* values, long block, long repeat) {
      results_of<T>(operands, repeat, kRepeatBytes / kBlockBytes)[block] =
          values[place_of_extreme(values, kWidth, sign)];
    };
    for_each_group<T>(operands, costs::kExtremeOfBlocks, kWidth, T(-sign * INFINITY), write);
  };
}

// The mode says what is written for each repeat. A register keeps the extreme of them all.
template <class T>
Instruction extreme_of_repeats(float sign) {
  return [=](Operands operands) {
    enum { kValueThenPlace, kPlaceThenValue, kOnlyValue, kOnlyPlace };
    constexpr long kCount = kLanes<T, T>;
    const long mode = operands[3];
    const auto write = [&](T* values, long, long repeat) {
      const uint64_t place = place_of_extreme(values, kCount, sign);
      const T value = values[place];
      if (repeat == 0 || beats(value, from_bits<T>(core.extreme_and_place), sign)) {
        core.extreme_and_place = to_bits(value) | (repeat * kCount + place) << 32;
      }
      if (mode == kOnlyValue) {
        *results_of<T>(operands, repeat, 1) = value;
      } else if (mode == kOnlyPlace) {
        *results_of<uint32_t>(operands, repeat, 1) = place;
      } else {
        T* pair = results_of<T>(operands, repeat, 2);
        pair[mode == kPlaceThenValue] = value;
        pair[mode == kValueThenPlace] = from_bits<T>(place);
      }
    };
    for_each_group<T>(operands, costs::kExtremeOfRepeat, kCount, T(-sign * INFINITY), write);
  };
}

template <class T>
void define_for(const std::string& type) {
  define("VCPADD." + type, sum_groups<T>(costs::kSumPairs, 2));
  define("VCGADD." + type, sum_groups<T>(costs::kSumBlocks, kBlockBytes / sizeof(T)));
  define("VCADD." + type + ".order", sum_repeats<T>);
  define("VCGMAX." + type, extreme_of_blocks<T>(1));
  define("VCGMIN." + type, extreme_of_blocks<T>(-1));
  define("VCMAX." + type + ".order.v220", extreme_of_repeats<T>(1));
  define("VCMIN." + type + ".order.v220", extreme_of_repeats<T>(-1));
}

}  // namespace

void define_reductions() {
  define_for<float>("f32");
  define_for<float16>("f16");
}
