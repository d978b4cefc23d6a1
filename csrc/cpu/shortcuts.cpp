// Each shortcut serves only calls that Python would accept, and declines the rest with nothing written. So every
// error comes from Python. tests/test_shortcuts.py holds the two to each other.
#include "shortcuts.h"

#include "float_mode.h"
#include "run.h"
#include "signature.h"
#include "torch_state.h"

namespace ascend {
namespace {

constexpr int kExponential = 0;  // the first of distributions.h
constexpr int64_t kMaxRank = 8, kOnePiece = 1 << 29, kMaxLogits = 1 << 24;
constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();

const Torch* torch = nullptr;  // null declines every call. Never freed, because Python may have gone by then.

std::optional<double> real_of(py::handle value) {
  if (PyFloat_CheckExact(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  const auto number = int64_of(value);
  return number && *number == int32_t(*number) ? std::optional<double>(*number) : std::nullopt;
}

// An op's seed or offset.
std::optional<TensorView> key_tensor(py::handle tensor) {
  const auto view = torch->view(tensor);
  return view && view->dtype == DType::kInt64 && view->rank == 1 && view->numel == 1 ? view : std::nullopt;
}

std::optional<int64_t> value_of(const std::optional<TensorView>& key) {
  return key && key->is_cpu() ? std::optional(*reinterpret_cast<int64_t*>(key->data)) : std::nullopt;
}

std::optional<TensorView> dense(py::handle x) {
  const auto view = torch->view(x);
  return view && view->rank <= kMaxRank && view->numel <= kOnePiece && view->is_contiguous() ? view : std::nullopt;
}

std::optional<TensorView> fillable(py::handle x) { return torch->is_simply_writable(x) ? dense(x) : std::nullopt; }

// The caller has checked the draw's parameters.
bool fill_with(py::handle x, Draw& draw, std::optional<int64_t> seed, std::optional<int64_t> offset) {
  if (!seed || !offset || *offset < 0 || *offset % 4 || !torch->is_native()) return false;
  const auto out = fillable(x);
  if (!out || !out->is_cpu() || !current_kernels().distributions[draw.distribution].gives(out->dtype)) return false;
  draw.dtype = out->dtype;
  run_fill(current_kernels(), out->data, draw, *seed, *offset, out->numel);
  torch->increment_version(x);
  return true;
}

std::optional<Draw> exponential_of(py::handle lambd) {
  const double rate = lambd ? real_of(lambd).value_or(0) : 1;
  return rate > 0x1p-150 ? std::optional(Draw{kExponential, {}, {rate}, nullptr, 0, kLanes}) : std::nullopt;
}

// A public function's seed or offset is an int, here `number`, or a tensor.
std::optional<int64_t> key_of(py::handle value, std::optional<int64_t> number) {
  return number || !torch->is_ordinary(value) ? number : value_of(key_tensor(value));
}

bool fill_exponential(py::handle x, py::handle seed, py::handle offset, py::handle lambd) {
  auto draw = exponential_of(lambd);
  if (!draw || !torch || !torch->is_unwatched(x)) return false;
  return fill_with(x, *draw, key_of(seed, bits_of(seed)), key_of(offset, int64_of(offset)));
}

// The op's composite, in front of the one in Python. The dispatcher has summed up the tensors and the thread in the
// first argument, and dropped those at the end that have their defaults. pybind11's own call would add a tenth.
PyObject* exponential_op(PyObject* slow, PyObject* const* arguments, Py_ssize_t count) try {
  auto draw = exponential_of(count > 5 ? arguments[5] : nullptr);
  if (count >= 4 && draw && torch && torch->is_eager(arguments[0])) {
    const auto base = value_of(key_tensor(arguments[3])), extra = count > 4 ? int64_of(arguments[4]) : 0;
    int64_t total;
    if (base && extra && !__builtin_add_overflow(*base, *extra, &total) &&
        fill_with(arguments[1], *draw, value_of(key_tensor(arguments[2])), total)) {
      return Py_NewRef(arguments[1]);
    }
  }
  return PyObject_Vectorcall(slow, arguments, count, nullptr);
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

py::object in_front_of_exponential_op(py::handle slow) {
  static PyMethodDef definition{"exponential_op", PyCFunction(reinterpret_cast<void (*)()>(exponential_op)),
                                METH_FASTCALL, nullptr};
  return py::reinterpret_steal<py::object>(PyCFunction_New(&definition, slow.ptr()));
}

// `id_of(text)` gives the integer that a string stands for, and remembers it.
py::object fold_ints(py::handle seed, const py::tuple& ids, py::handle id_of) {
  constexpr Py_ssize_t kLongestText = 1024;
  auto result = bits_of(seed);
  if (!result || !torch || !torch->is_native()) return py::none();
  for (const py::handle each : ids) {
    const bool is_text = PyUnicode_CheckExact(each.ptr()) && PyUnicode_GET_LENGTH(each.ptr()) <= kLongestText;
    const auto id = is_text ? bits_of(call(id_of, each)) : bits_of(each);
    if (!id) return py::none();
    result = fold_in(*result, *id);
  }
  return py::int_(uint64_t(*result));
}

// A sampler's argument, as a value for each row: from one number if `may_spread`, a list, a tuple or a tensor.
template <class T, class Parse, class Allowed>
bool read_rows(py::handle value, bool may_spread, Parse parse, Allowed allowed, std::vector<T>& rows) {
  if (PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr())) {
    if (size_t(PySequence_Fast_GET_SIZE(value.ptr())) != rows.size()) return false;
    for (size_t row = 0; row < rows.size(); ++row) {
      const auto number = parse(PySequence_Fast_GET_ITEM(value.ptr(), row));
      if (!number) return false;
      rows[row] = *number;
    }
  } else if (const auto number = parse(value)) {
    if (!may_spread) return false;
    std::fill(rows.begin(), rows.end(), *number);
  } else {
    const auto view = torch->is_ordinary(value) ? torch->view(value) : std::nullopt;
    if (!view || !view->is_cpu() || view->dtype != (std::is_integral_v<T> ? DType::kInt64 : DType::kFloat32) ||
        view->rank != 1 || size_t(view->numel) != rows.size()) {
      return false;
    }
    for (size_t row = 0; row < rows.size(); ++row) rows[row] = reinterpret_cast<T*>(view->data)[row * view->strides[0]];
  }
  return std::all_of(rows.begin(), rows.end(), allowed);
}

// The rows of a sampler's input, with their keys.
struct Batch {
  Matrix matrix;
  std::vector<int64_t> seeds, positions;
  int64_t increment;

  bool read(py::handle tensor, py::handle typed_seeds, py::handle typed_positions) {
    if (!torch || !torch->is_unwatched(tensor) || !torch->is_native()) return false;
    const auto view = torch->view(tensor);
    if (!view || !view->is_cpu() || !is_float(view->dtype) || view->rank != 2 || view->sizes[1] > kMaxLogits)
      return false;
    // The seeds' length is checked first, so that an expanded tensor allocates nothing here.
    if (PyObject_Size(typed_seeds.ptr()) != view->sizes[0]) return PyErr_Clear(), false;
    matrix = {view->data, view->dtype, view->sizes[1], view->strides[0], view->strides[1]};
    increment = 4 * ((matrix.columns + kRound - 1) / kRound);
    seeds.resize(view->sizes[0]);
    positions.resize(seeds.size());
    const auto in_range = [last = kInt64Max / increment](int64_t position) {
      return position >= 0 && position <= last;
    };
    return read_rows(
               typed_seeds, false, bits_of, [](int64_t) { return true; }, seeds) &&
           read_rows(typed_positions, true, int64_of, in_range, positions);
  }

  RowStreams streams() const { return {seeds.data(), positions.data(), uint64_t(increment)}; }

  // `race(tickets)` runs the kernel. None if a row has no token.
  template <class Race>
  py::object tokens(Race race) const {
    std::vector<int64_t> tickets(seeds.size());
    race(tickets.data());
    for (int64_t& ticket : tickets) {
      if (ticket == kNoTicket || ticket == kInvalidTicket) return py::none();
      ticket = kTokenMask - (ticket & kTokenMask);
    }
    py::object result = call(torch->new_tokens, py::int_(tickets.size()));
    std::copy(tickets.begin(), tickets.end(), reinterpret_cast<int64_t*>(torch->view(result).value().data));
    return result;
  }
};

py::object sample_probs(py::handle probs, py::handle seeds, py::handle positions) {
  Batch batch;
  if (!batch.read(probs, seeds, positions)) return py::none();
  return batch.tokens([&](int64_t* tickets) {
    const ProbsJob job{batch.matrix, batch.streams(), 0, 0, 0, batch.matrix.columns, tickets};
    run_sample_probs(current_kernels(), job, batch.seeds.size());
  });
}

// A setting in float32, where None means `neutral`. A number must be within [0, most] before it is rounded.
auto setting_parser(float neutral, double most) {
  return [=](py::handle value) -> std::optional<float> {
    const auto real = value.is_none() ? neutral : real_of(value);
    return real && *real >= 0 && *real <= most ? std::optional(to_float32(*real)) : std::nullopt;
  };
}

py::object sample_logits(py::handle logits, py::handle seeds, py::handle positions, py::handle typed_temperature,
                         py::handle typed_top_k, py::handle typed_top_p, py::handle typed_min_p) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const StandardFloats standard;
  Batch batch;
  if (!batch.read(logits, seeds, positions)) return py::none();
  const size_t rows = batch.seeds.size();
  std::vector<float> temperature(rows), top_p(rows), min_p(rows);
  std::vector<int64_t> top_k(rows);
  const auto count_of = [](py::handle value) { return value.is_none() ? 0 : int64_of(value); };
  if (!read_rows(
          typed_temperature, true, setting_parser(1, kLargest), [](float t) { return t >= 0 && t <= kLargest; },
          temperature) ||
      !read_rows(
          typed_top_k, true, count_of, [](int64_t k) { return k >= -1; }, top_k) ||
      !read_rows(
          typed_top_p, true, setting_parser(1, 1), [](float p) { return p > 0 && p <= 1; }, top_p) ||
      !read_rows(typed_min_p, true, setting_parser(0, 1), [](float p) { return p >= 0 && p <= 1; }, min_p)) {
    return py::none();
  }
  return batch.tokens([&](int64_t* tickets) {
    const LogitsJob job{
        batch.matrix, batch.streams(), {temperature.data(), top_k.data(), top_p.data(), min_p.data()}, tickets};
    run_sample_logits(current_kernels(), job, rows);
  });
}

}  // namespace

void bind_shortcuts(py::module_& module) {
  module.def("enable_shortcuts", [](const py::object& means) { torch = means.is_none() ? nullptr : new Torch(means); });
  module.def("try_exponential", fill_exponential);
  module.def("signature_of", [](const py::tuple& variables, const py::tuple& constants, bool unless_watched) {
    return torch ? Signature(*torch).of(variables, constants, unless_watched) : py::none();
  });
  module.def("in_front_of_exponential_op", in_front_of_exponential_op);
  module.def("try_fold_in", fold_ints);
  module.def("try_sample_probs", sample_probs);
  module.def("try_sample_logits", sample_logits);
}

}  // namespace ascend
