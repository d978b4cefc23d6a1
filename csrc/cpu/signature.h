// All that a call's checks can depend on, as bytes. torch_ascend_ops/ops/plans.py remembers their outcome by it.
#pragma once

#include <cstring>

#include "torch_state.h"

namespace ascend {

class Signature {
 public:
  explicit Signature(const Torch& torch) : torch_(torch) {}

  // Variables count by their kind and metadata, and constants by their value. None if any is of another kind than
  // those below, or if `unless_watched` and something is watching.
  py::object of(const py::tuple& variables, const py::tuple& constants, bool unless_watched) {
    if (unless_watched && torch_.is_watching()) return py::none();
    add(torch_.is_in_forward_ad());
    for (const py::handle each : variables) {
      if (!add_variable(each)) return py::none();
    }
    if (!add_constant(constants) || size_ > sizeof bytes_) return py::none();
    return py::bytes(bytes_, size_);
  }

 private:
  enum Tag : char {
    kNone,
    kTrue,
    kFalse,
    kSigned,
    kUnsigned,
    kIndex,
    kReal,
    kText,
    kDType,
    kDevice,
    kSequence,
    kTensor
  };
  static constexpr int kDeepest = 3;  // sequences within sequences

  void add_bytes(const void* first, size_t count) {
    if (size_ + count <= sizeof bytes_) std::memcpy(bytes_ + size_, first, count);
    size_ += count;
  }

  template <class... Plain>
  bool add(Plain... values) {
    (add_bytes(&values, sizeof values), ...);
    return true;
  }

  // None, an integer of 64 bits, a list or a tuple of such, or a dense tensor whose storage holds its elements.
  bool add_variable(py::handle value) {
    if (value.is_none()) return add(kNone);
    if (torch_.is_any_tensor(value)) return add_tensor(value);
    if (!is_sequence(value)) return add_integer(value, false);
    const Py_ssize_t count = PySequence_Fast_GET_SIZE(value.ptr());
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (!bits_of(PySequence_Fast_GET_ITEM(value.ptr(), i))) return false;
    }
    return add(kSequence, count);
  }

  bool add_tensor(py::handle tensor) {
    if (!torch_.is_ordinary(tensor)) return false;
    const bool requires_grad = torch_.requires_grad(tensor);
    add(kTensor, requires_grad, requires_grad && torch_.needs_grad(tensor), torch_.is_locked(tensor));
    const auto view = torch_.view(tensor);
    if (!view) return false;
    add(view->scalar_type, view->device_type, view->device_index, view->rank);
    add_bytes(view->sizes, view->rank * sizeof(int64_t));
    add_bytes(view->strides, view->rank * sizeof(int64_t));
    return true;
  }

  // Python's own, or one such as NumPy's.
  bool add_integer(py::handle value, bool with_value) {
    if (!PyLong_CheckExact(value.ptr())) {
      if (PyBool_Check(value.ptr()) || !PyIndex_Check(value.ptr())) return false;
      const auto number = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()));
      PyErr_Clear();
      return number && PyLong_CheckExact(number.ptr()) && add(kIndex) && add_integer(number, with_value);
    }
    const auto bits = bits_of(value);
    return bits && add(int64_of(value) ? kSigned : kUnsigned) && (!with_value || add(*bits));
  }

  bool add_text(Tag tag, py::handle text) {
    Py_ssize_t count;
    const char* first = PyUnicode_AsUTF8AndSize(text.ptr(), &count);
    if (!first) return PyErr_Clear(), false;
    add(tag, count);
    add_bytes(first, count);
    return true;
  }

  // None, a bool, a number, a str, a dtype, a device, or a list or a tuple of such.
  bool add_constant(py::handle value, int depth = 0) {
    if (value.is_none()) return add(kNone);
    if (PyBool_Check(value.ptr())) return add(value.ptr() == Py_True ? kTrue : kFalse);
    if (PyFloat_Check(value.ptr())) return add(kReal, PyFloat_AS_DOUBLE(value.ptr()));
    if (PyUnicode_CheckExact(value.ptr())) return add_text(kText, value);
    if (torch_.is_dtype(value)) return add(kDType, value.ptr());  // each is one object, which is never freed
    if (torch_.is_device(value)) return add_text(kDevice, py::str(value));
    if (!is_sequence(value)) return !torch_.is_any_tensor(value) && add_integer(value, true);
    add(kSequence, PySequence_Fast_GET_SIZE(value.ptr()));
    // An item's `__index__` could change the list, so its size is read anew.
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value.ptr()); ++i) {
      const auto item = py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(value.ptr(), i));
      if (depth > kDeepest || size_ > sizeof bytes_ || !add_constant(item, depth + 1)) return false;
    }
    return true;
  }

  static bool is_sequence(py::handle value) { return PyList_CheckExact(value.ptr()) || PyTuple_Check(value.ptr()); }

  const Torch& torch_;
  size_t size_ = 0;
  char bytes_[16384];  // enough for a mesh of over a thousand ranks
};

}  // namespace ascend
