// Transfers between memory and the buffer, in bursts of equal length.
// Operands: to, from, a word with the sizes, and a word with the gaps between bursts.
#include "core.h"

namespace {

long in_whole_blocks(long bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

struct Bursts {
  long count, bytes;
  long source_gap, destination_gap;  // in bytes in memory, and in blocks in the buffer

  explicit Bursts(Operands operands)
      : count(field(operands[2], 4, 12)),
        bytes(field(operands[2], 16, 21)),
        source_gap(field(operands[3], 0, 32)),
        destination_gap(field(operands[3], 32, 32)) {}
};

void spend_on(Pipe pipe, Bursts bursts) {
  const double bytes = bursts.count * std::max<double>(bursts.bytes, costs::kShortestBurstBytes);
  core.clock.issue(pipe, costs::kStartTransfer + bytes / core.bytes_per_cycle, core.guesses.transfer_latency);
  core.work.transfers += 1;
  (pipe == kLoadPipe ? core.work.bytes_read : core.work.bytes_written) += bursts.count * bursts.bytes;
}

// A burst fills whole blocks: with the padding register if it asks for padding, and else with its first element.
void load(Operands operands, long element_bytes) {
  if (operands[0] % kBlockBytes) fault("a load that is not aligned");
  const Bursts bursts(operands);
  const long left = field(operands[2], 48, 6) * element_bytes;
  const long right = field(operands[2], 54, 6) * element_bytes;
  const long room = in_whole_blocks(left + bursts.bytes + right);
  for (long burst = 0; burst < bursts.count && bursts.bytes; ++burst) {
    char* to = in_buffer(operands[0] + burst * (room + bursts.destination_gap * kBlockBytes), room);
    const char* from = in_memory(operands[1] + burst * (bursts.bytes + bursts.source_gap), bursts.bytes);
    const void* filler = left || right ? static_cast<const void*>(&core.padding) : from;
    for (long at = 0; at < left; at += element_bytes) std::memcpy(to + at, filler, element_bytes);
    std::memcpy(to + left, from, bursts.bytes);
    for (long at = left + bursts.bytes; at < room; at += element_bytes) std::memcpy(to + at, filler, element_bytes);
  }
  spend_on(kLoadPipe, bursts);
}

void store(Operands operands) {
  if (field(core.control, 6, 3)) fault("the model has no atomic store");
  if (operands[1] % kBlockBytes) fault("a store that is not aligned");
  const Bursts bursts(operands);
  const long source_step = in_whole_blocks(bursts.bytes) + bursts.source_gap * kBlockBytes;
  for (long burst = 0; burst < bursts.count && bursts.bytes; ++burst) {
    char* to = in_memory(operands[0] + burst * (bursts.bytes + bursts.destination_gap), bursts.bytes);
    std::memcpy(to, in_buffer(operands[1] + burst * source_step, bursts.bytes), bursts.bytes);
  }
  spend_on(kStorePipe, bursts);
}

// The scalar unit reads one element, past its cache. Operands: an address, and an offset from it.
uint64_t load_uncached(Operands operands, long bytes) {
  core.clock.pass(core.guesses.cache_miss);
  uint64_t bits = 0;
  std::memcpy(&bits, in_memory(operands[0] + operands[1], bytes), bytes);
  return bits;
}

}  // namespace

void define_transfers() {
  for (const long element_bytes : {1, 2, 4}) {
    const std::string suffix = ".ALIGN.b" + std::to_string(8 * element_bytes) + ".V220";
    define("MOV.OUT.TO.UB" + suffix, [=](Operands operands) { load(operands, element_bytes); });
    define("MOV.UB.TO.OUT" + suffix, store);
  }
  for (const long bytes : {1, 2, 4, 8}) {
    const std::string name = "LD.DEV.u" + std::to_string(8 * bytes) + ".GM";
    define_query(name, [=](Operands operands) { return load_uncached(operands, bytes); });
  }
}
