// The part of CANN's C interface that every op needs, declared here so that building needs no CANN.
#pragma once

#include <cstdint>

#include "loader.h"

struct aclTensor;
struct aclIntArray;
struct aclTensorList;
struct aclOpExecutor;

namespace aclnn {

using Status = int32_t;
constexpr Status kInnerNullPointer = 561103;

// `what()` is CANN's own text.
struct CallFailed : std::runtime_error {
  CallFailed(std::string function, Status status, const std::string& text)
      : std::runtime_error(text), function(std::move(function)), status(status) {}

  std::string function;
  Status status;
};

struct Api {
  aclTensor* (*create_tensor)(const int64_t* shape, uint64_t rank, int dtype, const int64_t* strides, int64_t offset,
                              int format, const int64_t* storage_shape, uint64_t storage_rank, void* data);
  aclIntArray* (*create_int_array)(const int64_t* values, uint64_t count);
  aclTensorList* (*create_tensor_list)(const aclTensor* const* items, uint64_t count);
  Status (*destroy_tensor)(const aclTensor*);
  Status (*destroy_int_array)(const aclIntArray*);
  Status (*destroy_tensor_list)(const aclTensorList*);
  Status (*destroy_executor)(aclOpExecutor*);  // may be null
  void (*clear_cache_flag)();                  // may be null
  const char* (*recent_error)();

  Api(Loader& operators, Loader& runtime) {
    resolve(operators, "aclCreateTensor", create_tensor);
    resolve(operators, "aclCreateIntArray", create_int_array);
    resolve(operators, "aclCreateTensorList", create_tensor_list);
    resolve(operators, "aclDestroyTensor", destroy_tensor);
    resolve(operators, "aclDestroyIntArray", destroy_int_array);
    resolve(operators, "aclDestroyTensorList", destroy_tensor_list);
    resolve_optional(operators, "aclDestroyAclOpExecutor", destroy_executor);
    resolve_optional(operators, "UnInitPTACacheThreadLocal", clear_cache_flag);
    resolve(runtime, "aclGetRecentErrMsg", recent_error);
  }

  // Call it straight after the failure: the next call into CANN may replace the text.
  [[noreturn]] void fail(const std::string& function, Status status) const {
    const char* text = recent_error();
    throw CallFailed(function, status, text ? text : "");
  }
};

inline std::string soc_name(Loader& runtime) {
  const char* (*get_name)();
  resolve(runtime, "aclrtGetSocName", get_name);
  const char* name = get_name();
  return name ? name : "";
}

}  // namespace aclnn
