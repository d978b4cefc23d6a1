// torch's own threads, so that work follows torch.set_num_threads and no second pool competes with them.
#pragma once

#include <Python.h>

#include <cstdint>

namespace ascend {

using RangeBody = void (*)(int64_t begin, int64_t end, void* context);

// `torch_parallel_for`, of the stable C interface that torch has from 2.10. It may be null.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, RangeBody body, void* context);
void set_parallel_for(ParallelFor function);

// The runtime that torch has loaded serves without it. Without either, there is one thread.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* context, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*team_size)();
  void (*set_threads)(int);   // for the calling thread alone
  PyObject* get_num_threads;  // torch's. OpenMP's own count is right only on a thread where torch has set it
};
void set_openmp(const OpenMp& functions);

// Is made with the GIL, and runs with or without it.
class Threads {
 public:
  Threads();

  // Each thread gets at most one share of [0, count), of at least `grain`. Only std::bad_alloc may leave `body`.
  void run(int64_t count, int64_t grain, RangeBody body, void* context) const;

  // Sets how many threads torch's ops use from this thread, and returns the number before. It needs the GIL.
  static int limit(int threads);

 private:
  int openmp_threads_ = 1;
};

}  // namespace ascend
