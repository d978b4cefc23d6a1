// Arguments as Python describes them, and the CANN handles that stand for them during one call.
#pragma once

#include <memory>
#include <tuple>
#include <type_traits>

#include "api.h"

namespace aclnn {

using Ints = std::vector<int64_t>;
// Shape, strides, offset, dtype, format, elements of storage, and the storage's address.
using Tensor = std::tuple<Ints, Ints, int64_t, int, int, int64_t, uintptr_t>;
using TensorList = std::vector<Tensor>;

template <class T>
using Handle = std::unique_ptr<T, Status (*)(const T*)>;

template <class T>
Handle<T> own(const Api& api, const char* creator, T* created, Status (*destroy)(const T*)) {
  if (!created) api.fail(creator, kInnerNullPointer);
  return {created, destroy};
}

inline Handle<aclTensor> describe(const Api& api, const Tensor& tensor) {
  const auto& [shape, strides, offset, dtype, format, storage, data] = tensor;
  aclTensor* created = api.create_tensor(shape.data(), shape.size(), dtype, strides.data(), offset, format, &storage, 1,
                                         reinterpret_cast<void*>(data));
  return own(api, "aclCreateTensor", created, api.destroy_tensor);
}

inline Handle<aclIntArray> describe(const Api& api, const Ints& values) {
  return own(api, "aclCreateIntArray", api.create_int_array(values.data(), values.size()), api.destroy_int_array);
}

inline Handle<aclTensorList> describe(const Api& api, const TensorList& tensors) {
  std::vector<Handle<aclTensor>> owners;
  std::vector<const aclTensor*> items;
  for (const Tensor& tensor : tensors) items.push_back(owners.emplace_back(describe(api, tensor)).get());
  auto list =
      own(api, "aclCreateTensorList", api.create_tensor_list(items.data(), items.size()), api.destroy_tensor_list);
  for (auto& owner : owners) owner.release();  // the list destroys its tensors
  return list;
}

template <class T>
struct Number {
  T value;
  T get() const { return value; }
};

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
Number<T> describe(const Api&, T value) {
  return {value};
}

// The C type in which CANN takes an `Argument`.
template <class Argument>
using Passed = decltype(describe(std::declval<const Api&>(), std::declval<const Argument&>()).get());

}  // namespace aclnn
