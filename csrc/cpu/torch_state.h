// What the shortcuts ask torch, without linking to it. torch_ascend_ops/routes/shortcuts.py supplies the means.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>

#include "kernels.h"

namespace ascend {

namespace py = pybind11;

// The numbers of c10::ScalarType, which torch's stable C interface returns.
enum ScalarType : int32_t { kLong = 4, kHalf = 5, kFloat = 6, kBFloat16 = 15 };

// A dense tensor whose storage holds all of its elements. It is valid until Python runs again.
struct TensorView {
  char* data;
  int32_t scalar_type, device_type, device_index;
  int64_t rank, numel, storage_offset, storage_bytes;
  const int64_t *sizes, *strides;

  bool is_cpu() const { return device_type == 0; }
  int64_t item_size() const { return scalar_type == kLong ? 8 : scalar_type == kFloat ? 4 : 2; }

  std::optional<DType> float_dtype() const {
    if (scalar_type == kLong) return std::nullopt;
    return scalar_type == kFloat ? DType::kFloat32 : scalar_type == kHalf ? DType::kFloat16 : DType::kBFloat16;
  }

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

inline bool holds(py::handle function, py::handle argument = {}) { return call(function, argument).ptr() == Py_True; }

class Torch {
 public:
  explicit Torch(const py::dict& means) {
    for (auto [name, member] : {std::pair{"tensor_types", &tensor_types_},
                                {"key_bits", &key_bits_},
                                {"keys_of_tensor", &keys_of_tensor_},
                                {"keys_of_thread", &keys_of_thread_},
                                {"has_torch_function", &has_torch_function_},
                                {"is_profiling", &is_profiling_},
                                {"dual_level", &dual_level_},
                                {"is_native", &is_native_},
                                {"fixed_backend", &fixed_backend_},
                                {"native", &native_},
                                {"impl_address", &impl_address_},
                                {"requires_grad", &requires_grad_},
                                {"is_grad_enabled", &is_grad_enabled_},
                                {"is_inference", &is_inference_},
                                {"is_inference_mode_enabled", &is_inference_mode_enabled_},
                                {"increment_versions", &increment_versions_},
                                {"new_tokens", &new_tokens}}) {
      *member = means[name];
    }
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

  bool is_native() const { return call(fixed_backend_).is(native_) || holds(is_native_); }
  bool is_eager(py::handle keys) const {
    return !(PyLong_AsUnsignedLongLongMask(call(key_bits_, keys).ptr()) & not_eager_);
  }

  // Whether a call may skip the dispatcher: no mode, tracer, transform or profiler would have seen it.
  bool is_unwatched(py::handle tensor) const {
    return is_ordinary(tensor) && !holds(has_torch_function_, tensor) && !holds(is_profiling_) &&
           is_eager(call(keys_of_thread_));
  }

  bool is_ordinary(py::handle value) const {
    for (const py::handle type : py::reinterpret_borrow<py::tuple>(tensor_types_)) {
      if (reinterpret_cast<PyObject*>(Py_TYPE(value.ptr())) == type.ptr())
        return is_eager(call(keys_of_tensor_, value));
    }
    return false;
  }

  // With no more to tell autograd than a new version.
  bool is_simply_writable(py::handle tensor) const {
    return !(holds(requires_grad_, tensor) && holds(is_grad_enabled_)) && PyLong_AsLong(call(dual_level_).ptr()) < 0 &&
           !(holds(is_inference_, tensor) && !holds(is_inference_mode_enabled_));
  }

  // For a tensor whose keys are eager. Nothing for an empty one, or one of another dtype.
  std::optional<TensorView> view(py::handle tensor) const {
    // A handle is the address of an at::Tensor, which holds nothing but this pointer.
    void* impl = PyLong_AsVoidPtr(call(impl_address_, tensor).ptr());
    TensorView view{};
    if (get_dtype_(&impl, &view.scalar_type) || get_device_type_(&impl, &view.device_type) ||
        get_device_index_(&impl, &view.device_index) || get_rank_(&impl, &view.rank) ||
        get_sizes_(&impl, &view.sizes) || get_strides_(&impl, &view.strides) ||
        get_offset_(&impl, &view.storage_offset) || get_storage_bytes_(&impl, &view.storage_bytes)) {
      return std::nullopt;
    }
    const int32_t type = view.scalar_type;
    int64_t end = view.storage_offset + 1;
    view.numel = 1;
    for (int64_t d = 0; d < view.rank; ++d) {
      view.numel *= view.sizes[d];
      end += (view.sizes[d] - 1) * view.strides[d];
    }
    const bool is_known = type == kLong || type == kHalf || type == kFloat || type == kBFloat16;
    if (!is_known || view.numel == 0 || end * view.item_size() > view.storage_bytes) return std::nullopt;
    return get_data_(&impl, &view.data) || !view.data ? std::nullopt : std::optional(view);
  }

  void increment_version(py::handle tensor) const { call(increment_versions_, py::make_tuple(tensor)); }

  py::object new_tokens;

 private:
  template <class T>
  using Getter = int32_t (*)(void** handle, T* result);

  py::object tensor_types_, key_bits_, keys_of_tensor_, keys_of_thread_, has_torch_function_, is_profiling_,
      dual_level_, increment_versions_, fixed_backend_, native_, is_native_, impl_address_, requires_grad_,
      is_grad_enabled_, is_inference_, is_inference_mode_enabled_;
  uint64_t not_eager_;
  Getter<char*> get_data_;
  Getter<int32_t> get_dtype_, get_device_type_, get_device_index_;
  Getter<int64_t> get_rank_, get_offset_, get_storage_bytes_;
  Getter<const int64_t*> get_sizes_, get_strides_;
};

}  // namespace ascend
