// How a vector instruction walks its operands: in repeats of up to 8 blocks of 32 bytes, under a mask of lanes.
// Its last operand is a word that packs the count of repeats and each operand's strides.
#pragma once

#include "core.h"

using LaneMask = unsigned __int128;

struct Vector {
  uint64_t address;
  long block_stride;   // in blocks, within a repeat
  long repeat_stride;  // in blocks

  // The first `bytes` of a repeat, side by side. They are copied to `scratch` if they lie apart.
  const void* read(long repeat, long bytes, char (&scratch)[kRepeatBytes]) const;
  void write(long repeat, const void* values, long element_bytes, LaneMask live) const;
  // The start of `count` repeats of `bytes` each, or null if their blocks lie apart.
  char* whole_repeats(long count, long bytes) const;

 private:
  uint64_t block_at(long repeat, long block) const;
};

// The operands of an instruction with one source, or none.
inline Vector destination_in(uint64_t word, uint64_t address) {
  return {address, field(word, 0, 16), field(word, 32, 8) | field(word, 52, 4) << 8};
}
inline Vector source_in(uint64_t word, uint64_t address) { return {address, field(word, 16, 16), field(word, 40, 12)}; }

// The operands of an instruction with two sources. Number 0 is the destination.
inline Vector one_of_three(Operands operands, int number) {
  return {operands[number], field(operands[3], 8 * number, 8), field(operands[3], 24 + 8 * number, 8)};
}

// In this mode the mask register holds a count of elements, and the word's count of repeats is ignored.
inline bool is_counting() { return field(core.control, 56, 1); }

inline long count_repeats(uint64_t word, long lanes) {
  return is_counting() ? (core.mask[0] + lanes - 1) / lanes : field(word, 56, 8);
}

LaneMask live_lanes(long repeat, long lanes);

// One more than the last live lane.
inline long reach_of(LaneMask live) {
  const uint64_t high = live >> 64, low = live;
  return high ? 128 - __builtin_clzll(high) : low ? 64 - __builtin_clzll(low) : 0;
}

// Computes all the lanes of one repeat.
using RepeatFunction = std::function<void(void* out, const void* x, const void* y, long repeat)>;

struct Lanewise {
  long out_bytes, in_bytes;  // of an element
  RepeatFunction compute;

  // Writes the live lanes. Returns the count of repeats.
  long run(uint64_t word, Vector out, Vector x, Vector y) const;
  // A shortcut for the first repeats, where all lanes are live and side by side. Returns how many it did.
  long run_whole_repeats(long repeats, Vector out, Vector x, Vector y) const;
};

template <class Out, class In>
constexpr long kLanes = kRepeatBytes / std::max(sizeof(Out), sizeof(In));

// `function(x, y, lane, repeat)` gives one result.
template <class Out, class In, class Function>
Lanewise each_lane(Function function) {
  return {sizeof(Out), sizeof(In), [function](void* __restrict out, const void* x, const void* y, long repeat) {
            for (long lane = 0; lane < kLanes<Out, In>; ++lane) {
              const In a = static_cast<const In*>(x)[lane];
              const In b = static_cast<const In*>(y)[lane];
              static_cast<Out*>(out)[lane] = Out(function(a, b, lane, repeat));
            }
          }};
}

Instruction with_one_source(costs::Rate cost, Lanewise lanewise);
Instruction with_two_sources(costs::Rate cost, Lanewise lanewise);

template <class Out, class In, class Function>
Instruction unary(costs::Rate cost, Function function) {
  return with_one_source(cost, each_lane<Out, In>([function](In x, In, long, long) { return function(x); }));
}

template <class T, class Function>
Instruction binary(costs::Rate cost, Function function) {
  return with_two_sources(cost, each_lane<T, T>([function](T x, T y, long, long) { return function(x, y); }));
}
