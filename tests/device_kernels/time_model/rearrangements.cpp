// Instructions that move elements within the buffer: copies, gathers, compactions, transposes and sorts.
#include <vector>

#include "vectors.h"

namespace {

// Runs of blocks, with gaps between them. Operands: out, x, the word.
void copy_runs(Operands operands) {
  const uint64_t word = operands[2];
  const long runs = field(word, 4, 12);
  const long bytes = field(word, 16, 16) * kBlockBytes;
  const long source_step = bytes + field(word, 32, 16) * kBlockBytes;
  const long out_step = bytes + field(word, 48, 16) * kBlockBytes;
  for (long run = 0; run < runs; ++run) {
    const char* source = in_buffer(operands[1] + run * source_step, bytes);
    std::memmove(in_buffer(operands[0] + run * out_step, bytes), source, bytes);
  }
  spend(costs::kCopy, runs * ((bytes + kRepeatBytes - 1) / kRepeatBytes));
}

// Each element fills a block. Operands: out, x, the word.
template <class Bits>
void spread(Operands operands) {
  constexpr long kCount = kLanes<Bits, Bits>, kBlocks = kRepeatBytes / kBlockBytes;
  const long repeats = field(operands[2], 56, 8);
  const Bits* first = elements_at<Bits>(operands[1], repeats * kBlocks);
  const std::vector<Bits> source(first, first + repeats * kBlocks);
  const Vector out = destination_in(operands[2], operands[0]);
  for (long repeat = 0; repeat < repeats; ++repeat) {
    Bits values[kCount];
    for (long lane = 0; lane < kCount; ++lane) values[lane] = source[repeat * kBlocks + lane * kBlocks / kCount];
    out.write(repeat, values, sizeof(Bits), ~LaneMask{0} >> (128 - kCount));
  }
  spend(costs::kSpread, repeats);
}

// Operands: out, 32-bit offsets in bytes, the word, which holds the address that they count from.
template <class Bits>
void gather(Operands operands) {
  constexpr long kCount = kLanes<Bits, Bits>;
  const uint64_t word = operands[2];
  const Vector out{operands[0], 1, field(word, 32, 16)};
  const long repeats = count_repeats(word, kCount);
  for (long repeat = 0; repeat < repeats; ++repeat) {
    const LaneMask live = live_lanes(repeat, kCount);
    const uint32_t* offsets = elements_at<uint32_t>(operands[1] + repeat * kCount * sizeof(uint32_t), reach_of(live));
    Bits values[kCount];
    for (long lane = 0; lane < kCount; ++lane) {
      if (live >> lane & 1) values[lane] = *elements_at<Bits>(uint32_t(word) + offsets[lane]);
    }
    out.write(repeat, values, sizeof(Bits), live);
  }
  spend(costs::kGather, repeats);
}

// Pattern 0 reads a bit for each lane. 1 and 2 keep one lane in two, 3 to 6 one in four, and 7 all.
bool is_kept(long pattern, long lane, uint64_t bits_address) {
  if (pattern == 0) return *elements_at<uint8_t>(bits_address + lane / 8) >> lane % 8 & 1;
  return pattern == 7 || (pattern < 3 ? lane % 2 == pattern - 1 : lane % 4 == pattern - 3);
}

// Writes the lanes that are kept side by side. Operands: out, x, the bits, the word.
template <class Bits>
void compact(Operands operands) {
  constexpr long kCount = kLanes<Bits, Bits>;
  const uint64_t word = operands[3];
  const long repeats = field(word, 0, 8) | field(word, 56, 8) << 8;
  const long pattern = field(word, 16, 8);
  const long lanes = is_counting() ? core.mask[0] : kCount;
  std::vector<Bits> kept;
  for (long repeat = 0; repeat < repeats; ++repeat) {
    const Bits* source = elements_at<Bits>(operands[1] + repeat * field(word, 24, 16) * kBlockBytes, lanes);
    const uint64_t bits_address = operands[2] + repeat * field(word, 40, 16) * kBlockBytes;
    for (long lane = 0; lane < lanes; ++lane) {
      if (is_kept(pattern, lane, bits_address)) kept.push_back(source[lane]);
    }
  }
  std::copy(kept.begin(), kept.end(), elements_at<Bits>(operands[0], kept.size()));
  core.compacted_count = kept.size();
  spend(pattern ? costs::kCompactByPattern : costs::kCompactByMask, repeats * ((lanes + kCount - 1) / kCount));
}

// Transposes 16 blocks into 16 others. Operands: the address registers of out and of x, the word, and for bytes which
// half of each block is written and which is read.
template <class Bits>
void transpose(Operands operands) {
  constexpr long kRows = 16, kColumns = kBlockBytes / sizeof(Bits);
  const uint64_t word = operands[2];
  const long repeats = field(word, 56, 8);
  for (long repeat = 0; repeat < repeats; ++repeat) {
    const auto block_of = [&](long first_register, long row, long stride) {
      const long steps = repeats == 1 ? 1 : repeat;  // the chip takes a lone repeat's strides as offsets
      const uint64_t address = core.addresses[first_register + row / 8][row % 8] + steps * stride * kBlockBytes;
      return elements_at<Bits>(address, kColumns);
    };
    Bits source[kRows][kColumns];
    for (long row = 0; row < kRows; ++row) {
      std::copy_n(block_of(operands[1], row, field(word, 16, 16)), kColumns, source[row]);
    }
    for (long row = 0; row < kRows; ++row) {
      Bits* out = block_of(operands[0], row, field(word, 0, 16));
      for (long column = 0; column < std::min(kRows, kColumns); ++column) {
        if constexpr (sizeof(Bits) == 1) out[operands[3] * kRows + column] = source[column][operands[4] * kRows + row];
        if constexpr (sizeof(Bits) == 2) out[column] = source[column][row];
        if constexpr (sizeof(Bits) == 4) out[column] = source[row % 2 * kColumns + column][row / 2];
      }
    }
  }
  spend(costs::kTranspose, repeats);
}

struct Ranked {
  float value;
  uint32_t place;
};

bool ranks_before(Ranked a, Ranked b) { return a.value > b.value; }

// Sorts each 32 values, the largest first. Operands: out, the values, their places, the word.
void sort_32(Operands operands) {
  constexpr long kCount = 32;
  const long repeats = field(operands[3], 56, 8);
  const float* values = elements_at<float>(operands[1], repeats * kCount);
  const uint32_t* places = elements_at<uint32_t>(operands[2], repeats * kCount);
  Ranked* out = elements_at<Ranked>(operands[0], repeats * kCount);
  for (long first = 0; first < repeats * kCount; first += kCount) {
    Ranked run[kCount];
    for (long lane = 0; lane < kCount; ++lane) run[lane] = {values[first + lane], places[first + lane]};
    std::stable_sort(run, run + kCount, ranks_before);
    std::copy_n(run, kCount, out + first);
  }
  spend(costs::kSort32, repeats);
}

// Merges up to four sorted runs. Operands: out, their addresses in units of 8 bytes, their lengths, the word.
void merge(Operands operands) {
  const uint64_t word = operands[3];
  long total = 0;
  for (long repeat = 0; repeat < field(word, 0, 8); ++repeat) {
    std::vector<Ranked> merged;
    for (int run = 0; run < 4; ++run) {
      if (!field(word, 8 + run, 1)) continue;
      const long length = field(operands[2], 16 * run, 16);
      const Ranked* first = elements_at<Ranked>((field(operands[1], 16 * run, 16) + total) * sizeof(Ranked), length);
      merged.insert(merged.end(), first, first + length);
      std::inplace_merge(merged.begin(), merged.end() - length, merged.end(), ranks_before);
    }
    std::copy(merged.begin(), merged.end(), elements_at<Ranked>(operands[0] + total * sizeof(Ranked), merged.size()));
    total += merged.size();
  }
  spend(costs::kMerge, total);
}

template <class Bits>
void define_for(const std::string& width) {
  define("VCOPY.u" + width, unary<Bits, Bits>(costs::kCopy, [](Bits x) { return x; }));
  define("VBRCB.b" + width, spread<Bits>);
  define("VGATHER.b" + width, gather<Bits>);
  define("VREDUCEv2.b" + width, compact<Bits>);
  define("S.VNCHWCONV.b" + width, transpose<Bits>);
}

}  // namespace

void define_rearrangements() {
  define_for<uint16_t>("16");
  define_for<uint32_t>("32");
  define("S.VNCHWCONV.b8", transpose<uint8_t>);
  define("MOV.UB.TO.UB.v220", copy_runs);
  define("VBS32.f32", sort_32);
  define("VMRGSORT.f32.V220", merge);
}
