// Runs a launch, and serves the calls that toolchain/translate.py puts into a kernel.
#include "core.h"

#include <map>
#include <mutex>

#include "../../cann_standin/division.h"

Core core;

extern "C" {
bool harsh_division = false;  // a test may set it
// A kernel adds to these as it runs.
long scalar_steps;
long scalar_divisions;
}

namespace {

constexpr int kPoison = 0xA5;

// A repeat is read whole, even if its live lanes end with the buffer.
alignas(64) char buffer[costs::kBufferBytes + kRepeatBytes];
std::map<std::string, Query> instructions;

void define_all() {
  define_arithmetic();
  define_control();
  define_conversions();
  define_rearrangements();
  define_reductions();
  define_transfers();
}

void charge_scalar_steps() {
  const long count = scalar_steps + scalar_divisions * costs::kInstructionsPerDivision;
  core.clock.pass(count * core.guesses.scalar_instruction);
  core.work.scalar_instructions += count;
  scalar_steps = scalar_divisions = 0;
}

void check_no_flag_is_set() {
  for (const auto& from_pipe : core.flags)
    for (const auto& to_pipe : from_pipe)
      for (const Flag& flag : to_pipe)
        if (flag.is_set) fault("a flag is left set");
}

Work run_block(const Launch& launch, long block) {
  const double bandwidth = std::min(costs::kCoreBandwidth, costs::kChipBandwidth / launch.blocks);
  core = {&launch, block, costs::kGuesses[launch.guesses], bandwidth / costs::kCyclesPerMicrosecond};
  core.mask[0] = core.mask[1] = ~uint64_t{0};
  scalar_steps = scalar_divisions = 0;
  std::memset(buffer, kPoison, sizeof buffer);

  launch.run_block(launch.arguments);
  check_no_flag_is_set();
  charge_scalar_steps();
  core.work.cycles = core.clock.end();
  return core.work;
}

}  // namespace

void define_query(const std::string& name, Query query) { instructions[name] = query; }

void define(const std::string& name, Instruction instruction) {
  define_query(name, [instruction](Operands operands) { return instruction(operands), 0; });
}

void fault(const std::string& what) { throw what; }

char* in_buffer(uint64_t address, long bytes) {
  if (address > costs::kBufferBytes || address + bytes > costs::kBufferBytes) fault("an access outside the buffer");
  return buffer + address;
}

char* in_memory(uint64_t address, long bytes) {
  char* first = reinterpret_cast<char*>(address);
  const auto holds = [&](Extent extent) { return extent.begin <= first && first + bytes <= extent.end; };
  const Extent* extents = core.launch->extents;
  if (extents && std::none_of(extents, extents + core.launch->extent_count, holds)) fault("an access out of bounds");
  return first;
}

void spend(costs::Rate cost, double repeats) {
  const double busy = cost.per_repeat * repeats;
  core.clock.issue(kVectorPipe, std::max(busy, costs::kShortestInstruction), cost.latency);
  core.work.vector_instructions += 1;
  core.work.busy_cycles += busy;
}

extern "C" {

float divide(float dividend, float divisor) {
  return (harsh_division ? vector_unit::divide_harshly : vector_unit::divide)(dividend, divisor);
}

// `found` is the kernel's memory of what `name` stands for.
uint64_t execute(const Query** found, const char* name, Operands operands) {
  if (!*found) {
    if (!instructions.count(name)) fault(std::string("the model has no instruction ") + name);
    *found = &instructions[name];
  }
  charge_scalar_steps();
  return (**found)(operands);
}

// The scalar unit's own loads and stores. Each returns the host's address.
char* access_buffer(uint64_t address, long bytes, long is_store) {
  core.clock.pass(is_store ? core.guesses.buffer_store : core.guesses.buffer_load);
  core.work.scalar_accesses += 1;
  return in_buffer(address, bytes);
}

char* access_memory(uint64_t address, long bytes, long) {
  const uintptr_t line = address / costs::kCacheLineBytes;
  uintptr_t& cached = core.cached_lines[line % costs::kCacheLines];
  if (cached != line) core.clock.pass(core.guesses.cache_miss);
  cached = line;
  return in_memory(address, bytes);
}

const char* run_launch(const Launch* launch, Work* work, double* microseconds) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  if (instructions.empty()) define_all();
  try {
    double slowest = 0;
    for (long block = 0; block < launch->blocks; ++block) {
      work[block] = run_block(*launch, block);
      slowest = std::max(slowest, work[block].cycles);
    }
    *microseconds = costs::kLaunchMicroseconds + slowest / costs::kCyclesPerMicrosecond;
    return nullptr;
  } catch (const std::string& what) {
    thread_local std::string message;
    message = what;
    return message.c_str();
  }
}
}
