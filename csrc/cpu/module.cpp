// Python bindings and threading. Callers pass addresses, and have checked every argument.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <stdexcept>
#include <tuple>

#include "kernels.h"

namespace py = pybind11;

namespace ascend {
namespace {

// `torch_parallel_for`, of torch's stable C interface. It follows torch.set_num_threads.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                                void* context);
ParallelFor torch_parallel_for = nullptr;

constexpr int64_t kThreadElements = 16384;  // less work than this does not repay waking a thread
constexpr int64_t kLaneStep = 256;          // threads meet on whole tiles

// Runs `body(begin, end)` over [0, count) without the GIL, where each index is worth `elements`.
template <class Body>
void parallel(int64_t count, int64_t elements, Body body) {
  if (count == 0) return;
  py::gil_scoped_release release;
  const int64_t grain = std::max<int64_t>(1, kThreadElements / std::max<int64_t>(1, elements));
  if (count < 2 * grain) return body(0, count);
  const auto call = [](int64_t begin, int64_t end, void* context) { (*static_cast<Body*>(context))(begin, end); };
  // Scratch memory is all that a body can fail to get.
  if (torch_parallel_for(0, count, grain, call, &body) != 0) throw std::bad_alloc();
}

template <class T>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

// FSDP, for one, frees the storage of tensors that keep their shape.
void* elements_at(uintptr_t address, int64_t count) {
  if (address == 0 && count > 0) throw std::runtime_error("the tensor has elements, but its storage has been freed");
  return pointer<void>(address);
}

void fill_piece(const Kernels& kernels, uintptr_t out, int dtype, uint64_t seed, uint64_t offset, double lambd,
                const Box& box, int64_t origin, int64_t begin, int64_t end) {
  const FillJob job{elements_at(out, end - begin),
                    DType(dtype),
                    seed,
                    offset / 4,
                    scale_for(lambd),
                    box,
                    origin,
                    begin,
                    end,
                    0,
                    kLanes};
  if (box.rank == 1 && end - begin > kLanes) {
    // Threads that split the lanes never compute the same Philox block twice.
    constexpr int64_t kSteps = kLanes / kLaneStep;
    parallel(kSteps, (end - begin) / kSteps, [&](int64_t first, int64_t last) {
      FillJob part = job;
      part.lane_begin = first * kLaneStep;
      part.lane_end = last * kLaneStep;
      kernels.fill(part);
    });
  } else {
    parallel(end - begin, 1, [&](int64_t first, int64_t last) {
      FillJob part = job;
      part.begin = begin + first;
      part.end = begin + last;
      kernels.fill(part);
    });
  }
}

void fill(const Kernels& kernels, uintptr_t out, int dtype, int64_t seed, uint64_t offset, double lambd,
          int64_t count) {
  fill_piece(kernels, out, dtype, seed, offset, lambd, Box::whole(count), 0, 0, count);
}

using BoxFields = std::tuple<int64_t, std::vector<int64_t>, std::vector<int64_t>>;

void fill_box(const Kernels& kernels, uintptr_t out, int dtype, int64_t seed, uint64_t offset, double lambd,
              const BoxFields& fields, int64_t piece_begin, int64_t piece_end) {
  const auto& [first, sizes, strides] = fields;
  Box box{first, static_cast<int>(sizes.size()), {}, {}};
  for (int d = 0; d < box.rank; ++d) {
    box.sizes.at(d) = sizes[d];
    box.strides.at(d) = strides.at(d);
  }
  fill_piece(kernels, out, dtype, seed, offset, lambd, box, piece_begin, box.count_before(piece_begin),
             box.count_before(piece_end));
}

// Address, dtype, shape and strides.
using MatrixFields = std::tuple<uintptr_t, int, std::array<int64_t, 2>, std::array<int64_t, 2>>;

Matrix matrix_of(const MatrixFields& fields) {
  const auto& [address, dtype, shape, strides] = fields;
  return {elements_at(address, shape[0] * shape[1]), DType(dtype), shape[1], strides[0], strides[1]};
}

void sample_probs(const Kernels& kernels, const MatrixFields& probs, uintptr_t seeds, uintptr_t positions,
                  uint64_t increment, uint64_t extra_offset, int64_t first_element, int64_t first_token,
                  uintptr_t tickets) {
  const ProbsJob job{matrix_of(probs),
                     {pointer<int64_t>(seeds), pointer<int64_t>(positions), increment, extra_offset},
                     first_element,
                     first_token,
                     pointer<int64_t>(tickets)};
  parallel(std::get<2>(probs)[0], job.probs.columns,
           [&](int64_t begin, int64_t end) { kernels.sample_probs(job, begin, end); });
}

void sample_logits(const Kernels& kernels, const MatrixFields& logits, uintptr_t seeds, uintptr_t positions,
                   uint64_t increment, uintptr_t temperature, uintptr_t top_k, uintptr_t top_p, uintptr_t tickets) {
  const LogitsJob job{matrix_of(logits),           {pointer<int64_t>(seeds), pointer<int64_t>(positions), increment, 0},
                      pointer<float>(temperature), pointer<int64_t>(top_k),
                      pointer<float>(top_p),       pointer<int64_t>(tickets)};
  parallel(std::get<2>(logits)[0], job.logits.columns,
           [&](int64_t begin, int64_t end) { kernels.sample_logits(job, begin, end); });
}

void transform(const Kernels& kernels, uintptr_t words, int64_t count, double lambd, int dtype, uintptr_t out) {
  kernels.transform(pointer<uint32_t>(words), count, scale_for(lambd), DType(dtype), pointer<void>(out));
}

void fold_in_all(uintptr_t seeds, uintptr_t ids, int64_t count, uintptr_t out) {
  parallel(count, 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      pointer<uint64_t>(out)[i] = fold_in(pointer<uint64_t>(seeds)[i], pointer<uint64_t>(ids)[i]);
    }
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  py::class_<Kernels>(module, "Kernels")
      .def_readonly("name", &Kernels::name)
      .def("fill", fill)
      .def("fill_box", fill_box)
      .def("transform", transform)
      .def("sample_probs", sample_probs)
      .def("sample_logits", sample_logits);
  module.def("supported_kernels", supported_kernels, py::return_value_policy::reference);
  module.def("fold_in", fold_in_all);
  module.def("set_parallel_for",
             [](uintptr_t address) { torch_parallel_for = reinterpret_cast<ParallelFor>(address); });
}

}  // namespace ascend
