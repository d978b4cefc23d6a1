// A core's time. The scalar unit runs the program, and hands instructions to three pipes that work beside it.
// Only the program's own flags and barriers make one wait for another.
#pragma once

#include <algorithm>

#include "costs.h"

// The chip's own numbers. The others belong to cube cores.
enum Pipe { kScalarPipe = 0, kVectorPipe = 1, kLoadPipe = 4, kStorePipe = 5, kAllPipes = 6, kPipeCount = 8 };

class Clock {
 public:
  // The scalar unit works.
  void pass(double cycles) { now_ += cycles; }

  // A pipe takes an instruction, whose result comes `latency` after it is free for the next one.
  void issue(long pipe, double busy, double latency) {
    occupy(pipe, busy);
    done_[pipe] = std::max(done_[pipe], free_[pipe] + latency);
  }

  // A pipe takes an instruction that has no result.
  void occupy(long pipe, double busy) { free_[pipe] = std::max(free_[pipe], now_) + busy; }

  // A pipe starts nothing before `time`.
  void hold(long pipe, double time) {
    double& next_start = pipe == kScalarPipe ? now_ : free_[pipe];
    next_start = std::max(next_start, time);
  }

  // When the last result of a pipe comes.
  double last_result(long pipe) const { return done_[pipe]; }

  // When a pipe will have finished all that it has been given.
  double drained(long pipe) const { return std::max({now_, free_[pipe], done_[pipe]}); }

  double end() const { return std::max(now_, *std::max_element(done_, done_ + kPipeCount)); }

 private:
  double now_ = 0;
  double free_[kPipeCount] = {};
  double done_[kPipeCount] = {};
};
