// Registers, barriers, and the flags by which one pipe waits for another.
#include "core.h"

namespace {

// Operands: the pipe that sets it, the pipe that waits, an event.
Flag& flag_of(Operands operands) {
  if (operands[2] >= kEventCount) fault("a flag that does not exist");
  return core.flags[operands[0]][operands[1]][operands[2]];
}

void set_flag(Operands operands) {
  Flag& flag = flag_of(operands);
  if (flag.is_set) fault("a flag is set twice");
  flag = {true, core.clock.drained(operands[0]) + core.guesses.flag};
}

void wait_for_flag(Operands operands) {
  Flag& flag = flag_of(operands);
  if (!flag.is_set) fault("a wait that would hang");
  flag.is_set = false;
  core.clock.hold(operands[1], flag.time);
  core.work.scalar_waits += operands[1] == kScalarPipe;
}

void barrier(Operands operands) {
  const long pipe = operands[0];
  if (pipe != kAllPipes) return core.clock.hold(pipe, core.clock.last_result(pipe));
  core.clock.hold(kScalarPipe, core.clock.end() + core.guesses.flag);
  core.work.scalar_waits += 1;
}

// The scalar unit reads a register that the vector unit writes.
Query vector_result(const uint64_t& value) {
  return [&value](Operands) {
    core.clock.hold(kScalarPipe, core.clock.last_result(kVectorPipe));
    return value;
  };
}

void define_registers() {
  define("SET.CTRL", [](Operands operands) { core.control = operands[0]; });
  define("SET.MOV.PAD.VAL", [](Operands operands) { core.padding = operands[0]; });
  define("MOVEMASK", [](Operands operands) {
    core.mask[operands[0]] = operands[1];
    core.clock.occupy(kVectorPipe, costs::kSetHalfOfMask);
  });
  define("SET.CMPMASK", [](Operands operands) {
    std::memcpy(core.selector, in_buffer(operands[0], sizeof core.selector), sizeof core.selector);
    spend(costs::kSetSelector, 1);
  });
  define("MOVEVA", [](Operands operands) {
    std::copy_n(operands + 2, 2, &core.addresses[operands[0]][operands[1]]);
    core.clock.occupy(kVectorPipe, costs::kSetAddresses);
  });

  define_query("GET.CTRL", [](Operands) { return core.control; });
  define_query("GET.BLOCK.IDX", [](Operands) { return core.block; });
  define_query("GET.BLOCK.NUM", [](Operands) { return core.launch->blocks; });
  define_query("GET.SUBBLOCKID", [](Operands) { return 0; });
  define_query("GET.SUBBLOCKDIM", [](Operands) { return 1; });
  define_query("GET.ACC.VAL", vector_result(core.sum));
  define_query("GET.MAX.MIN.CNT", vector_result(core.extreme_and_place));
  define_query("GET.RSVD.CNT", vector_result(core.compacted_count));
  define_query("SBITSET0", [](Operands operands) { return operands[0] & ~(uint64_t{1} << operands[1]); });
  define_query("SBITSET1", [](Operands operands) { return operands[0] | uint64_t{1} << operands[1]; });
}

}  // namespace

void define_control() {
  define_registers();
  for (const std::string event : {"IMM", "REG"}) {
    define("SET.FLAG." + event, set_flag);
    define("WAIT.FLAG." + event, wait_for_flag);
  }
  define("BARRIER", barrier);
  define("TRAP", [](Operands) { fault("a routine refused its arguments"); });
  // These write the scalar unit's cache back. Here its stores go straight to memory.
  for (const char* name : {"DCCI", "DCCI.DST"}) define(name, [](Operands) {});
}
