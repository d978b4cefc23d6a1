// Every number that the time model uses. Times are in cycles. docs/time-model.md says how far to trust them.
//
//   [pto]   github.com/hw-native-sys/pto-isa, include/pto/costmodel/a2a3: Huawei's fits to a 910B3.
//   [msop]  PyPI's msopmodeling 1.0.9, vec_cycle_910B1.csv and bandwidth_910B1.csv: Huawei's tables for a 910B1.
//   [guess] Nobody has published it.
#pragma once

namespace costs {

// The chip: an Ascend 910B3.
constexpr long kBufferBytes = 192 * 1024;
constexpr double kCyclesPerMicrosecond = 1800;
constexpr double kLaunchMicroseconds = 3;  // [guess]

// A vector instruction takes up to 256 bytes of each operand at a time, which is called a repeat.
struct Rate {
  double per_repeat;
  double latency;  // overlaps with the next instruction, unless a barrier comes between them
};

// [pto] and [msop]
constexpr Rate kAdd{2, 24};  // also a difference, a maximum and a minimum
constexpr Rate kMultiply{2, 25};
constexpr Rate kDivide{4, 30};
constexpr Rate kAndOr{2, 20};
constexpr Rate kAddScalar{1, 31};
constexpr Rate kMultiplyScalar{1, 26};
constexpr Rate kClampScalar{1, 23};
constexpr Rate kShift{1, 26};
constexpr Rate kNot{1, 20};
constexpr Rate kAbsolute{1, 29};
constexpr Rate kLogarithm{2, 33};
constexpr Rate kExponential{2, 31};
constexpr Rate kSquareRoot{2, 39};
constexpr Rate kCopy{1, 24};  // also a fill
constexpr Rate kSpread{1, 18};
constexpr Rate kCompare{2, 36};
constexpr Rate kSelect{2, 27};
constexpr Rate kConvert{1, 30};
constexpr Rate kWidenBfloat16{2, 32};
constexpr Rate kSumRepeat{7, 46};
constexpr Rate kSumBlocks{1, 38};
constexpr Rate kSumPairs{2, 31};
constexpr Rate kExtremeOfRepeat{7, 35};
constexpr Rate kExtremeOfBlocks{1, 31};
constexpr double kSetHalfOfMask = 8;

// [pto], loosely: its gather is fitted at one repeat, and its merge at one size.
constexpr Rate kGather{26, 24};
constexpr Rate kMerge{78.0 / 128, 20};  // for each element

// [guess]
constexpr Rate kSort32{16, 28};
constexpr Rate kTranspose{8, 29};
constexpr Rate kCompactByPattern{2, 34};
constexpr Rate kCompactByMask{14, 34};
constexpr Rate kSetSelector{2, 12};
constexpr double kSetAddresses = 1;
constexpr double kShortestInstruction = 2;

// Transfers between memory and a core's buffer, in bytes a microsecond. [msop]
constexpr double kCoreBandwidth = 100e3;
constexpr double kChipBandwidth = 1650e3;
// [guess]
constexpr double kShortestBurstBytes = 128;
constexpr double kStartTransfer = 10;

// The scalar unit. [guess]
constexpr long kCacheLineBytes = 64;
constexpr long kCacheLines = 512;
constexpr long kInstructionsPerDivision = 20;

// The guesses that matter most come in three sets, to show how much a figure leans on them.
struct Guesses {
  double scalar_instruction, buffer_load, buffer_store, cache_miss, flag, transfer_latency;
};
constexpr Guesses kGuesses[] = {
    {0.5, 4, 1, 150, 4, 200},  // low
    {1, 12, 3, 300, 10, 450},  // middle
    {2, 25, 8, 600, 25, 900},  // high
};

}  // namespace costs
