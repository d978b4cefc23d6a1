// One vector core of an A2, at the level of its instructions. Values are computed in program order.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

#include "clock.h"
#include "costs.h"
#include "launch.h"

constexpr long kBlockBytes = 32;
constexpr long kRepeatBytes = 256;
constexpr long kEventCount = 8;

struct Flag {
  bool is_set;
  double time;
};

struct Core {
  const Launch* launch;
  long block;
  costs::Guesses guesses;
  double bytes_per_cycle;  // this core's share of the bandwidth

  Clock clock;
  Work work;
  Flag flags[kPipeCount][kPipeCount][kEventCount];  // by the pipe that sets and the pipe that waits
  uintptr_t cached_lines[costs::kCacheLines];

  // Registers.
  uint64_t control;
  uint64_t mask[2];            // the live lanes of each repeat, or a count of elements
  uint64_t selector[4];        // what a selection needs beyond its operands
  uint64_t padding;            // for loads
  uint64_t addresses[8][8];    // for transposes
  uint64_t compacted_count;    // of the last compaction
  uint64_t extreme_and_place;  // of the last reduction
  uint64_t sum;                // of the last reduction
};

extern Core core;

// The bits of an instruction's operands. An address below 192 KiB is in the buffer.
using Operands = const uint64_t*;
using Instruction = std::function<void(Operands)>;
using Query = std::function<uint64_t(Operands)>;

// `name` is what follows `llvm.hivm.` in the compiler's output.
void define(const std::string& name, Instruction instruction);
void define_query(const std::string& name, Query query);

void define_arithmetic();
void define_control();
void define_conversions();
void define_rearrangements();
void define_reductions();
void define_transfers();

// Ends the launch.
[[noreturn]] void fault(const std::string& what);

// Each checks that the bytes are there.
char* in_buffer(uint64_t address, long bytes);
char* in_memory(uint64_t address, long bytes);

template <class T>
T* elements_at(uint64_t address, long count = 1) {
  return reinterpret_cast<T*>(in_buffer(address, count * sizeof(T)));
}

inline long field(uint64_t word, int first_bit, int width) { return word >> first_bit & ((uint64_t{1} << width) - 1); }

template <class T>
T from_bits(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
uint64_t to_bits(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

// Gives the vector pipe one instruction.
void spend(costs::Rate cost, double repeats);

// With the chip's error.
extern "C" float divide(float dividend, float divisor);
