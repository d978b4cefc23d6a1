// Descriptors, executors, and access to elements.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "machine.h"

using Ints = std::vector<int64_t>;
// Holds every int64 exactly. Sums, products and quotients of floats then round to float32 correctly.
using Value = long double;

enum DataType {
  kFloat = 0,
  kHalf = 1,
  kInt8 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 6,
  kUInt16 = 7,
  kUInt32 = 8,
  kInt64 = 9,
  kUInt64 = 10,
  kDouble = 11,
  kBool = 12,
  kComplex64 = 16,
  kComplex128 = 17,
  kBFloat16 = 27,
};

constexpr int kNullPointer = 161001, kInvalid = 161002, kTilingFailed = 561002, kInnerNullPointer = 561103;

struct aclTensor {
  Ints shape, strides, storage_shape;
  int64_t offset;
  int dtype, format;
  char* data;

  int64_t rank() const { return shape.size(); }
  int64_t numel() const;
  // Of the element with this row-major index.
  char* address(int64_t index) const;
  Value at(int64_t index) const;
  void set(int64_t index, Value value) const;
  // Runs of elements in row-major order, as double, int64_t or Value. Quick for the common dtypes.
  template <class T>
  void load(int64_t first, int64_t count, T* into) const;
  template <class T>
  void store(int64_t first, int64_t count, const T* from) const;
  bool is_common() const { return dtype == kFloat || dtype == kInt32 || dtype == kInt64 || dtype == kBool; }
  aclTensor broadcast_to(const Ints& other) const;
  // The same elements, with `dim` moved to the end.
  aclTensor along(int64_t dim) const;
  std::string json() const;
};

struct aclScalar {
  Value value;
  int dtype;
};

struct aclIntArray {
  Ints values;
};

struct aclTensorList {
  std::vector<const aclTensor*> items;
};

struct aclOpExecutor {
  std::string name, arguments;
  uint64_t workspace_bytes;
  standin::Work work;
  bool on_ai_cpu;
  int cores;
};

using standin::is_a2;
using standin::is_a5;

int64_t product(const Ints& values);
int item_size(int dtype);
bool is_real_float(int dtype);
bool is_complex(int dtype);
Value read_value(const void* address, int dtype);
void write_value(void* address, int dtype, Value value);
Value rounded_to(int dtype, Value value);
void copy_element(void* to, int to_dtype, const void* from, int from_dtype);
std::string to_json(const Ints& values);
// Calls `reduce` with the elements of `self` that belong to each element of `out`. No dims means all of them.
void reduce_into(const aclTensor& self, Ints dims, const aclTensor& out, Value (*reduce)(const std::vector<Value>&));

// The end of every phase 1, and all of every phase 2. `arguments` is JSON, for the log. Without work, phase 2 fails.
int plan(const char* name, std::string arguments, standin::Work work, uint64_t* bytes, aclOpExecutor** executor,
         bool on_ai_cpu = false);
int launch(void* workspace, uint64_t bytes, aclOpExecutor* executor, void* stream);

// Defines phase 2, and opens the definition of phase 1.
#define OPERATOR(name, ...)                                                                     \
  extern "C" int name(void* workspace, uint64_t bytes, aclOpExecutor* executor, void* stream) { \
    return launch(workspace, bytes, executor, stream);                                          \
  }                                                                                             \
  extern "C" int name##GetWorkspaceSize(__VA_ARGS__, uint64_t* bytes, aclOpExecutor** executor)
