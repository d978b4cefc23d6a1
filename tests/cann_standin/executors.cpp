// libnnopbase.so: descriptors and executors, counted so that the tests can see a leak.
#include <algorithm>

#include "tensors.h"

namespace {

thread_local bool has_stale_cache_key = false;

template <class T>
T* counted(const char* counter, T object) {
  if (standin::fires("fail_create")) return standin::fail(0, "injected failure to create a descriptor"), nullptr;
  standin::add(counter, 1);
  return new T(std::move(object));
}

template <class T>
int uncounted(const char* counter, const T* object) {
  if (object) standin::add(counter, -1);
  delete object;
  return 0;
}

}  // namespace

int plan(const char* name, std::string arguments, standin::Work work, uint64_t* bytes, aclOpExecutor** executor,
         bool on_ai_cpu) {
  if (standin::fires("fail_phase1")) return standin::fail(kTilingFailed, "injected failure of phase 1");
  standin::add("stale_cache_keys_used", has_stale_cache_key);
  standin::add("live_executors", 1);
  *bytes = standin::get("workspace_bytes");
  *executor =
      new aclOpExecutor{name, std::move(arguments), *bytes, std::move(work), on_ai_cpu, standin::vector_cores()};
  return 0;
}

int launch(void* workspace, uint64_t bytes, aclOpExecutor* executor, void* stream) {
  const aclOpExecutor planned = std::move(*executor);
  uncounted("live_executors", executor);
  if (standin::fires("fail_phase2"))
    return standin::fail(361001, "injected failure of phase 2 \xE5\xA4\xB1\xE8\xB4\xA5 \xFF");
  if (!planned.work) return standin::fail(561003, planned.name + " fails on this chip");
  if (bytes != planned.workspace_bytes || (bytes != 0) != (workspace != nullptr))
    return standin::fail(kInvalid, "wrong workspace");
  if (bytes) std::memset(workspace, 0xAB, bytes);
  const std::string name = planned.name.substr(0, planned.name.find("GetWorkspaceSize"));
  standin::log_launch(name, stream, planned.cores, planned.on_ai_cpu, planned.arguments);
  standin::submit(stream, planned.work);
  return 0;
}

extern "C" {

aclTensor* aclCreateTensor(const int64_t* shape, uint64_t rank, int dtype, const int64_t* strides, int64_t offset,
                           int format, const int64_t* storage, uint64_t storage_rank, void* data) {
  return counted("live_descriptors",
                 aclTensor{Ints(shape, shape + rank), Ints(strides, strides + rank),
                           Ints(storage, storage + storage_rank), offset, dtype, format, static_cast<char*>(data)});
}
aclScalar* aclCreateScalar(void* value, int dtype) {
  return counted("live_descriptors", aclScalar{read_value(value, dtype), dtype});
}
aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return counted("live_descriptors", aclIntArray{Ints(values, values + count)});
}
aclTensorList* aclCreateTensorList(const aclTensor* const* items, uint64_t count) {
  return counted("live_descriptors", aclTensorList{{items, items + count}});
}

int aclDestroyTensor(const aclTensor* tensor) { return uncounted("live_descriptors", tensor); }
int aclDestroyScalar(const aclScalar* scalar) { return uncounted("live_descriptors", scalar); }
int aclDestroyIntArray(const aclIntArray* array) { return uncounted("live_descriptors", array); }
int aclDestroyTensorList(const aclTensorList* list) {
  if (list) std::for_each(list->items.begin(), list->items.end(), aclDestroyTensor);
  return uncounted("live_descriptors", list);
}
int aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return executor ? uncounted("live_executors", executor) : kNullPointer;
}

// The state in which a failed torch_npu op leaves its thread, and the call that clears it.
void standin_leave_stale_cache_key() { has_stale_cache_key = true; }
void UnInitPTACacheThreadLocal() { has_stale_cache_key = false; }
}
