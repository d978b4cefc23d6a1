// Python bindings. Callers pass addresses, and have checked the tensors behind them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <stdexcept>
#include <string>
#include <tuple>

#include "run.h"
#include "shortcuts.h"
#include "threads.h"

namespace py = pybind11;

namespace ascend {
namespace {

template <class T>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

// FSDP, for one, frees the storage of tensors that keep their shape.
void* elements_at(uintptr_t address, int64_t count) {
  if (address == 0 && count > 0) throw std::runtime_error("the tensor has elements, but its storage has been freed");
  return pointer<void>(address);
}

Draw draw_of(const Kernels& kernels, int distribution, const std::vector<double>& reals, int dtype,
             uintptr_t operand = 0) {
  if (distribution < 0 || distribution >= kernels.distribution_count) {
    throw std::invalid_argument("there is no distribution " + std::to_string(distribution));
  }
  const Distribution& wanted = kernels.distributions[distribution];
  if (reals.size() != static_cast<size_t>(wanted.reals)) {
    throw std::invalid_argument(std::string(wanted.name) + " takes " + std::to_string(wanted.reals) + " reals, got " +
                                std::to_string(reals.size()));
  }
  if (dtype < 0 || dtype > int(DType::kInt64) || !wanted.gives(DType(dtype)) ||
      wanted.takes_operand != (operand != 0)) {
    throw std::invalid_argument(std::string(wanted.name) + " does not take this dtype or this operand");
  }
  Draw draw{distribution, DType(dtype), {}, pointer<void>(operand)};
  std::copy(reals.begin(), reals.end(), draw.reals.begin());
  return draw;
}

using BoxFields = std::tuple<int64_t, std::vector<int64_t>, std::vector<int64_t>>;

Box box_of(const BoxFields& fields) {
  const auto& [first, sizes, strides] = fields;
  Box box{first, static_cast<int>(sizes.size()), {}, {}};
  for (int d = 0; d < box.rank; ++d) {
    box.sizes.at(d) = sizes[d];
    box.strides.at(d) = strides.at(d);
  }
  return box;
}

// Address, dtype, shape and strides.
using MatrixFields = std::tuple<uintptr_t, int, std::array<int64_t, 2>, std::array<int64_t, 2>>;

Matrix matrix_of(const MatrixFields& fields) {
  const auto& [address, dtype, shape, strides] = fields;
  return {elements_at(address, shape[0] * shape[1]), DType(dtype), shape[1], strides[0], strides[1]};
}

void fill(const Kernels& kernels, uintptr_t out, int dtype, int distribution, const std::vector<double>& reals,
          int64_t seed, uint64_t offset, const BoxFields& fields, int64_t piece_begin, int64_t piece_end,
          uintptr_t operand) {
  const Box box = box_of(fields);
  run_fill(kernels, elements_at(out, box.count()), draw_of(kernels, distribution, reals, dtype, operand), seed, offset,
           box, piece_begin, piece_end);
}

void fill_rows(const Kernels& kernels, uintptr_t out, int dtype, int distribution, const std::vector<double>& reals,
               uintptr_t seeds, int64_t rows, uint64_t offset, const BoxFields& fields, int64_t piece_begin,
               int64_t piece_end, uintptr_t operand) {
  const Box box = box_of(fields);
  run_fill_rows(kernels, elements_at(out, rows * box.count()), draw_of(kernels, distribution, reals, dtype, operand),
                pointer<int64_t>(seeds), rows, offset, box, piece_begin, piece_end);
}

void transform(const Kernels& kernels, uintptr_t words, int64_t count, int distribution,
               const std::vector<double>& reals, int dtype, uintptr_t out) {
  run_transform(kernels, pointer<uint32_t>(words), count, draw_of(kernels, distribution, reals, dtype),
                pointer<void>(out));
}

void sample_probs(const Kernels& kernels, const MatrixFields& probs, uintptr_t seeds, uintptr_t positions,
                  uint64_t increment, uint64_t extra_offset, int64_t first_element, int64_t first_token,
                  int64_t vocabulary, uintptr_t tickets) {
  const RowStreams streams{pointer<int64_t>(seeds), pointer<int64_t>(positions), increment};
  const ProbsJob job{matrix_of(probs),         streams, extra_offset, first_element, first_token, vocabulary,
                     pointer<int64_t>(tickets)};
  run_sample_probs(kernels, job, std::get<2>(probs)[0]);
}

void top_tickets(const Kernels& kernels, const MatrixFields& probs, uintptr_t seeds, bool is_per_row, uint64_t offset,
                 const std::vector<std::tuple<int64_t, int64_t, uint64_t>>& listed, int64_t count, uintptr_t tickets) {
  const auto [rows, columns] = std::get<2>(probs);
  std::vector<Piece> pieces;
  for (const auto& [begin, end, extra_offset] : listed) pieces.push_back({begin, end, extra_offset});
  if (count < 1 || count > columns || pieces.empty() || pieces.back().end != (is_per_row ? 1 : rows) * columns) {
    throw std::invalid_argument("the count or the pieces do not fit the weights");
  }
  const TopJob job{matrix_of(probs), pointer<int64_t>(seeds),       is_per_row, offset,
                   pieces.data(),    pieces.data() + pieces.size(), count,      pointer<int64_t>(tickets)};
  run_top_tickets(kernels, job, rows);
}

using SettingsFields = std::array<uintptr_t, 4>;

Settings settings_of(const SettingsFields& at) {
  return {pointer<float>(at[0]), pointer<int64_t>(at[1]), pointer<float>(at[2]), pointer<float>(at[3])};
}

void sample_logits(const Kernels& kernels, const MatrixFields& logits, uintptr_t seeds, uintptr_t positions,
                   uint64_t increment, const SettingsFields& settings, uintptr_t tickets) {
  const RowStreams streams{pointer<int64_t>(seeds), pointer<int64_t>(positions), increment};
  const LogitsJob job{matrix_of(logits), streams, settings_of(settings), pointer<int64_t>(tickets)};
  run_sample_logits(kernels, job, std::get<2>(logits)[0]);
}

void kept_tokens(const Kernels& kernels, const MatrixFields& logits, const SettingsFields& settings, uintptr_t mask,
                 uintptr_t mass, uintptr_t largest) {
  const KeptJob job{matrix_of(logits), settings_of(settings), pointer<uint8_t>(mask), pointer<int64_t>(mass),
                    pointer<float>(largest)};
  run_kept_tokens(kernels, job, std::get<2>(logits)[0]);
}

void fold_in_all(uintptr_t seeds, uintptr_t ids, int64_t count, uintptr_t out) {
  run_fold_in(pointer<uint64_t>(seeds), pointer<uint64_t>(ids), count, pointer<uint64_t>(out));
}

// The callable is never freed, because Python may have gone by then.
void set_openmp_at(uintptr_t parallel, uintptr_t thread_number, uintptr_t team_size, py::function get_num_threads) {
  set_openmp({reinterpret_cast<decltype(OpenMp::parallel)>(parallel), reinterpret_cast<int (*)()>(thread_number),
              reinterpret_cast<int (*)()>(team_size), get_num_threads.release().ptr()});
}

std::vector<std::string> distribution_names(const Kernels& kernels) {
  std::vector<std::string> names;
  for (int i = 0; i < kernels.distribution_count; ++i) names.push_back(kernels.distributions[i].name);
  return names;
}

struct StandardFloatsContext {};

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  py::class_<Kernels>(module, "Kernels")
      .def_readonly("name", &Kernels::name)
      .def("fill", fill)
      .def("fill_rows", fill_rows)
      .def("transform", transform)
      .def("sample_probs", sample_probs)
      .def("top_tickets", top_tickets)
      .def("sample_logits", sample_logits)
      .def("kept_tokens", kept_tokens);
  py::class_<StandardFloatsContext>(module, "StandardFloats")
      .def(py::init<>())
      .def("__enter__", [](const StandardFloatsContext&) { hold_standard_floats(); })
      .def("__exit__", [](const StandardFloatsContext&, const py::args&) { release_standard_floats(); });
  module.attr("DISTRIBUTIONS") = distribution_names(current_kernels());
  module.def("supported_kernels", supported_kernels, py::return_value_policy::reference);
  module.def("current_kernels", current_kernels, py::return_value_policy::reference);
  module.def("use_kernels", use_kernels);
  module.def("fold_in", fold_in_all);
  module.def("set_parallel_for", [](uintptr_t address) { set_parallel_for(reinterpret_cast<ParallelFor>(address)); });
  module.def("set_openmp", set_openmp_at);
  bind_shortcuts(module);
}

}  // namespace ascend
