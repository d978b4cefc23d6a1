// What the shortcuts ask torch, without linking to it. torch_ascend_ops/routes/shortcuts.py supplies the means.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>

#include "kernels.h"

namespace ascend {

namespace py = pybind11;

// The numbers of c10::ScalarType, which torch's stable C interface returns.
enum ScalarType : int32_t { kByte, kChar, kShort, kInt, kLong, kHalf, kFloat, kDouble, kBool = 11, kBFloat16 = 15 };

inline std::optional<DType> dtype_of(int32_t scalar_type) {
  switch (scalar_type) {
    case kFloat:
      return DType::kFloat32;
    case kDouble:
      return DType::kFloat64;
    case kHalf:
      return DType::kFloat16;
    case kBFloat16:
      return DType::kBFloat16;
    case kLong:
      return DType::kInt64;
    case kInt:
      return DType::kInt32;
    case kShort:
      return DType::kInt16;
    case kByte:
    case kChar:
    case kBool:
      return DType::kInt8;
    default:
      return std::nullopt;
  }
}

// A dense tensor whose storage holds all of its elements. It is valid until Python runs again.
struct TensorView {
  char* data;
  DType dtype;
  int32_t scalar_type, device_type, device_index;
  int64_t rank, numel, storage_offset, storage_bytes;
  const int64_t *sizes, *strides;

  bool is_cpu() const { return device_type == 0; }

  bool is_contiguous() const {
    for (int64_t d = rank - 1, step = 1; d >= 0; step *= sizes[d--]) {
      if (sizes[d] != 1 && strides[d] != step) return false;
    }
    return true;
  }
};

inline py::object call(py::handle function, py::handle argument = {}) {
  PyObject* result =
      argument ? PyObject_CallOneArg(function.ptr(), argument.ptr()) : PyObject_CallNoArgs(function.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline std::optional<int64_t> int64_of(py::handle value) {
  if (!PyLong_CheckExact(value.ptr())) return std::nullopt;
  int overflow;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return overflow ? std::nullopt : std::optional(number);
}

// From -2^63 to 2^64 - 1.
inline std::optional<int64_t> bits_of(py::handle value) {
  if (const auto number = int64_of(value); number || !PyLong_CheckExact(value.ptr())) return number;
  const uint64_t bits = PyLong_AsUnsignedLongLong(value.ptr());
  if (!PyErr_Occurred()) return bits;
  PyErr_Clear();
  return std::nullopt;
}

inline bool holds(py::handle function, py::handle argument = {}) { return call(function, argument).ptr() == Py_True; }

// A `functools.partial(getattr, owner, name)`, without the cost of calling it.
class Attribute {
 public:
  explicit Attribute(py::handle partial)
      : owner_(partial.attr("args")[py::int_(0)]), name_(partial.attr("args")[py::int_(1)]) {}

  py::object get() const { return py::getattr(owner_, name_); }

 private:
  py::object owner_, name_;
};

// The same for the `__get__` of one of Tensor's own properties.
class Property {
 public:
  explicit Property(py::handle getter) : descriptor_(getter.attr("__self__")) {}

  py::object of(py::handle tensor) const {
    PyObject* result = Py_TYPE(descriptor_.ptr())->tp_descr_get(descriptor_.ptr(), tensor.ptr(), nullptr);
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

 private:
  py::object descriptor_;
};

class Torch {
 public:
  explicit Torch(const py::dict& means)
      : dual_level_(means["dual_level"]),
        fixed_backend_(means["fixed_backend"]),
        requires_grad_(means["requires_grad"]) {
    for (auto [name, member] : {std::pair{"tensor_types", &tensor_types_},
                                {"key_bits", &key_bits_},
                                {"keys_of_tensor", &keys_of_tensor_},
                                {"keys_of_thread", &keys_of_thread_},
                                {"has_torch_function_mode", &has_torch_function_mode_},
                                {"is_profiling", &is_profiling_},
                                {"is_native", &is_native_},
                                {"native", &native_},
                                {"is_grad_enabled", &is_grad_enabled_},
                                {"is_inference", &is_inference_},
                                {"is_inference_mode_enabled", &is_inference_mode_enabled_},
                                {"increment_versions", &increment_versions_},
                                {"dtype_type", &dtype_type_},
                                {"device_type", &device_type_}}) {
      *member = means[name];
    }
    impl_offset_ = means["impl_offset"].cast<size_t>();
    not_eager_ = means["not_eager"].cast<uint64_t>();
    const auto bind = [&](auto& function, const char* name) {
      function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(means[name].cast<uintptr_t>());
    };
    bind(get_data_, "aoti_torch_get_data_ptr");
    bind(get_dtype_, "aoti_torch_get_dtype");
    bind(get_device_type_, "aoti_torch_get_device_type");
    bind(get_device_index_, "aoti_torch_get_device_index");
    bind(get_rank_, "aoti_torch_get_dim");
    bind(get_offset_, "aoti_torch_get_storage_offset");
    bind(get_storage_bytes_, "aoti_torch_get_storage_size");
    bind(get_sizes_, "aoti_torch_get_sizes");
    bind(get_strides_, "aoti_torch_get_strides");
  }

  bool is_native() const { return fixed_backend_.get().is(native_) || holds(is_native_); }
  bool is_eager(py::handle keys) const {
    return !(PyLong_AsUnsignedLongLongMask(call(key_bits_, keys).ptr()) & not_eager_);
  }

  // Whether a mode, a tracer, a transform or the profiler would see a call that went through the dispatcher.
  bool is_watching() const {
    return holds(has_torch_function_mode_) || holds(is_profiling_) || !is_eager(call(keys_of_thread_));
  }

  bool is_unwatched(py::handle tensor) const { return is_ordinary(tensor) && !is_watching(); }
  bool is_ordinary(py::handle value) const { return is_one_of(tensor_types_, value) && is_eager(keys_of(value)); }
  bool is_any_tensor(py::handle value) const {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(tensor_types_.ptr(), 0)));
  }

  bool is_dtype(py::handle value) const { return py::type::handle_of(value).is(dtype_type_); }
  bool is_device(py::handle value) const { return py::type::handle_of(value).is(device_type_); }

  bool requires_grad(py::handle tensor) const { return requires_grad_.of(tensor).ptr() == Py_True; }
  bool needs_grad(py::handle tensor) const { return requires_grad(tensor) && holds(is_grad_enabled_); }
  // An inference tensor, outside the only mode that may write it.
  bool is_locked(py::handle tensor) const { return holds(is_inference_, tensor) && !holds(is_inference_mode_enabled_); }
  bool is_in_forward_ad() const { return PyLong_AsLong(dual_level_.get().ptr()) >= 0; }

  // With no more to tell autograd than a new version.
  bool is_simply_writable(py::handle tensor) const {
    return !needs_grad(tensor) && !is_in_forward_ad() && !is_locked(tensor);
  }

  // For a tensor whose keys are eager. Nothing for an empty one, or one of another dtype.
  std::optional<TensorView> view(py::handle tensor) const {
    if (!is_any_tensor(tensor)) return std::nullopt;
    // A handle is the address of an at::Tensor, which holds nothing but this pointer.
    void* impl = *reinterpret_cast<void**>(reinterpret_cast<char*>(tensor.ptr()) + impl_offset_);
    TensorView view{};
    if (get_dtype_(&impl, &view.scalar_type) || get_device_type_(&impl, &view.device_type) ||
        get_device_index_(&impl, &view.device_index) || get_rank_(&impl, &view.rank) ||
        get_sizes_(&impl, &view.sizes) || get_strides_(&impl, &view.strides) ||
        get_offset_(&impl, &view.storage_offset) || get_storage_bytes_(&impl, &view.storage_bytes)) {
      return std::nullopt;
    }
    const auto dtype = dtype_of(view.scalar_type);
    int64_t end = view.storage_offset + 1;
    view.numel = 1;
    for (int64_t d = 0; d < view.rank; ++d) {
      view.numel *= view.sizes[d];
      end += (view.sizes[d] - 1) * view.strides[d];
    }
    if (!dtype || view.numel == 0 || end * item_size(*dtype) > view.storage_bytes) return std::nullopt;
    view.dtype = *dtype;
    return get_data_(&impl, &view.data) || !view.data ? std::nullopt : std::optional(view);
  }

  void increment_version(py::handle tensor) const { call(increment_versions_, py::make_tuple(tensor)); }

 private:
  template <class T>
  using Getter = int32_t (*)(void** handle, T* result);

  static bool is_one_of(py::handle types, py::handle value) {
    for (const py::handle type : py::reinterpret_borrow<py::tuple>(types)) {
      if (reinterpret_cast<PyObject*>(Py_TYPE(value.ptr())) == type.ptr()) return true;
    }
    return false;
  }

  py::object keys_of(py::handle tensor) const { return call(keys_of_tensor_, tensor); }

  Attribute dual_level_, fixed_backend_;
  Property requires_grad_;
  py::object tensor_types_, dtype_type_, device_type_, key_bits_, keys_of_tensor_, keys_of_thread_,
      has_torch_function_mode_, is_profiling_, increment_versions_, native_, is_native_, is_grad_enabled_,
      is_inference_, is_inference_mode_enabled_;
  uint64_t not_eager_;
  size_t impl_offset_;
  Getter<char*> get_data_;
  Getter<int32_t> get_dtype_, get_device_type_, get_device_index_;
  Getter<int64_t> get_rank_, get_offset_, get_storage_bytes_;
  Getter<const int64_t*> get_sizes_, get_strides_;
};

}  // namespace ascend
