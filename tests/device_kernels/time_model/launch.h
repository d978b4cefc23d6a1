// How a kernel is run on the time model. ../model.py restates these structs for ctypes.
#pragma once

// What one core did.
struct Work {
  double cycles;
  double busy_cycles;  // of the vector unit, without latencies
  long vector_instructions;
  long scalar_instructions;
  long scalar_accesses;  // loads and stores of single elements of the buffer
  long scalar_waits;     // times that the scalar unit waited for another pipe
  long transfers;
  long bytes_read;
  long bytes_written;
  long logarithms;
};

struct Extent {
  const char* begin;
  const char* end;
};

struct Launch {
  void (*run_block)(const char* arguments);  // from a kernel's library
  const char* arguments;                     // as the launcher packs them
  long blocks;
  const Extent* extents = nullptr;  // all memory that the kernel may touch, or null if nobody knows
  long extent_count = 0;
  long guesses = 1;  // an index into costs::kGuesses
};

// Runs the blocks one after another, each as a core of its own, and fills `work` with an entry for each.
// Returns what went wrong, or null.
extern "C" const char* run_launch(const Launch* launch, Work* work, double* microseconds);
