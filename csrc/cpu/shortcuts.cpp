// Each shortcut serves only calls that Python would accept, and declines the rest with nothing written. So every
// error comes from Python. tests/test_shortcuts.py holds the two to each other.
#include "shortcuts.h"

#include "run.h"
#include "signature.h"
#include "torch_state.h"

namespace ascend {
namespace {

constexpr int kExponential = 0;  // the first of distributions.h
constexpr int64_t kMaxRank = 8, kOnePiece = 1 << 29;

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

}  // namespace

void bind_shortcuts(py::module_& module) {
  module.def("enable_shortcuts", [](const py::object& means) { torch = means.is_none() ? nullptr : new Torch(means); });
  module.def("try_exponential", fill_exponential);
  module.def("signature_of", [](const py::tuple& variables, const py::tuple& constants, bool unless_watched) {
    return torch ? Signature(*torch).of(variables, constants, unless_watched) : py::none();
  });
  module.def("in_front_of_exponential_op", in_front_of_exponential_op);
  module.def("try_fold_in", fold_ints);
}

}  // namespace ascend
