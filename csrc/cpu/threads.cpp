#include "threads.h"

#include <pybind11/pybind11.h>

#include <algorithm>
#include <atomic>
#include <new>

namespace ascend {
namespace {

ParallelFor torch_parallel_for = nullptr;
OpenMp openmp{};

struct TeamJob {
  int64_t count, grain;
  RangeBody body;
  void* context;
  std::atomic<bool> failed;
};

void run_share(void* address) {
  TeamJob& job = *static_cast<TeamJob*>(address);
  const int64_t shares = std::clamp<int64_t>(job.count / job.grain, 1, openmp.team_size());
  const int64_t size = (job.count + shares - 1) / shares, begin = openmp.thread_number() * size;
  try {
    if (begin < job.count) job.body(begin, std::min(begin + size, job.count), job.context);
  } catch (const std::bad_alloc&) {
    job.failed = true;
  }
}

}  // namespace

void set_parallel_for(ParallelFor function) { torch_parallel_for = function; }

void set_openmp(const OpenMp& functions) { openmp = functions; }

Threads::Threads() {
  if (!torch_parallel_for && openmp.parallel && openmp.thread_number && openmp.team_size) {
    openmp_threads_ = pybind11::handle(openmp.get_num_threads)().cast<int>();
  }
}

int Threads::limit(int threads) {
  if (!openmp.set_threads) return threads;
  const int before = pybind11::handle(openmp.get_num_threads)().cast<int>();
  if (before != threads) openmp.set_threads(threads);
  return before;
}

void Threads::run(int64_t count, int64_t grain, RangeBody body, void* context) const {
  if (openmp_threads_ > 1) {
    // The team is always whole, as torch's is. A smaller one would make the runtime end the other threads.
    TeamJob job{count, grain, body, context, false};
    openmp.parallel(run_share, &job, openmp_threads_, 0);
    if (job.failed) throw std::bad_alloc();
  } else if (!torch_parallel_for) {
    body(0, count, context);
  } else if (torch_parallel_for(0, count, grain, body, context) != 0) {
    throw std::bad_alloc();
  }
}

}  // namespace ascend
