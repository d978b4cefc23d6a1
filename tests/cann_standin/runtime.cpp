// libascendcl.so: devices, memory, streams and graph capture, and the controls for the tests.
#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "machine.h"

namespace {

constexpr int kDevices = 2;
constexpr int kNoContext = 107002, kStreamCaptured = 107027;

using Graph = std::vector<standin::Work>;

struct Stream {
  Graph* capture = nullptr;
};

struct State {
  std::mutex mutex;
  std::map<std::string, int64_t> values;
  std::map<int, int64_t> options;
  std::string log, soc = getenv("STANDIN_SOC") ? getenv("STANDIN_SOC") : "Ascend950PR_9599";
  bool has_default_device = false;
  int contexts[kDevices] = {0, 1};
};

// Never destroyed: torch_npu calls in while the process exits.
State& state = *new State;
thread_local int device = -1;
thread_local std::string error_text;

bool on_worker_thread() {
  char name[16];
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::string(name) == "acl_thread";
}

// Without a stream, it waits for the whole device.
int synchronize(const Stream* stream = nullptr) {
  standin::add("syncs", 1);
  const bool is_captured = stream ? stream->capture != nullptr : standin::get("captures");
  return is_captured ? standin::fail(kStreamCaptured, "a sync during graph capture") : 0;
}

int allocate(void** address, size_t bytes) { return posix_memalign(address, 512, bytes) ? 207001 : 0; }

template <class T, class Value>
int give(T* destination, Value value) {
  *destination = value;
  return 0;
}

}  // namespace

namespace standin {

int64_t get(const std::string& name) {
  std::lock_guard lock(state.mutex);
  return state.values[name];
}

void add(const std::string& name, int64_t amount) {
  std::lock_guard lock(state.mutex);
  state.values[name] += amount;
}

bool fires(const std::string& name) {
  std::lock_guard lock(state.mutex);
  int64_t& left = state.values[name];
  return left > 0 && --left == 0;
}

int fail(int status, const std::string& text) {
  error_text = text;
  return status;
}

void record(const std::string& json) {
  std::lock_guard lock(state.mutex);
  state.log += json + "\n";
}

void log_launch(const std::string& op, void* stream, int cores, bool on_ai_cpu, const std::string& json_arguments) {
  if (!get("logging")) return;
  record("{\"op\":\"" + op + "\",\"device\":" + std::to_string(current_device()) +
         ",\"stream\":" + std::to_string(reinterpret_cast<uintptr_t>(stream)) + ",\"cores\":" + std::to_string(cores) +
         ",\"ai_cpu\":" + (on_ai_cpu ? "true" : "false") + ",\"args\":[" + json_arguments + "]}");
}

std::string soc_name() { return state.soc; }

std::string cann_version() { return getenv("STANDIN_VERSION") ? getenv("STANDIN_VERSION") : "9.1.0"; }

int current_device() { return device < 0 && state.has_default_device ? 0 : device; }

void submit(void* handle, Work work) {
  // A slow worker makes a launch that did not wait for the queue overtake it.
  if (on_worker_thread()) std::this_thread::sleep_for(std::chrono::microseconds(get("worker_delay_us")));
  auto* stream = static_cast<Stream*>(handle);
  if (stream && stream->capture) {
    stream->capture->push_back(std::move(work));
  } else if (!get("idle_kernels")) {
    work();
  }
}

}  // namespace standin

extern "C" {

int64_t standin_get(const char* name) { return standin::get(name); }
void standin_set(const char* name, int64_t value) { standin::add(name, value - standin::get(name)); }
void standin_set_soc(const char* name) { state.soc = name; }
const char* standin_take_log() {
  static thread_local std::string taken;
  std::lock_guard lock(state.mutex);
  taken = std::move(state.log);
  state.log.clear();
  return taken.c_str();
}

int aclInit(const char* config) {
  state.has_default_device = config && strstr(config, "acl_default.json");
  return 0;
}
const char* aclrtGetSocName() { return state.soc.c_str(); }
const char* aclGetRecentErrMsg() { return error_text.empty() ? nullptr : error_text.c_str(); }
int aclsysGetCANNVersion(int, char* version) { return strcpy(version, standin::cann_version().c_str()), 0; }
int aclsysGetVersionStr(char*, char* version) { return strcpy(version, standin::cann_version().c_str()), 0; }

int aclrtGetDeviceCount(uint32_t* count) { return give(count, kDevices); }
int aclrtSetDevice(int index) { return index < 0 || index >= kDevices ? 107001 : give(&device, index); }
int aclrtGetDevice(int* index) {
  return standin::current_device() < 0 ? kNoContext : give(index, standin::current_device());
}
int aclrtGetCurrentContext(int** context) {
  return standin::current_device() < 0 ? kNoContext : give(context, &state.contexts[standin::current_device()]);
}
int aclrtSetCurrentContext(int* context) { return context ? give(&device, *context) : kNoContext; }
int aclrtDeviceCanAccessPeer(int* can, int, int) { return give(can, 1); }
int aclrtGetPrimaryCtxState(int, uint32_t*, int* active) { return give(active, 1); }
int aclGetDeviceCapability(uint32_t, int, int64_t* value) { return give(value, 32); }
int aclrtGetMemInfo(int, size_t* free, size_t* total) { return give(free, 16ull << 30) + give(total, 16ull << 30); }

int aclrtMalloc(void** address, size_t bytes, int) { return allocate(address, bytes); }
int aclrtMallocAlign32(void** address, size_t bytes, int) { return allocate(address, bytes); }
int aclrtMallocHost(void** address, size_t bytes) { return allocate(address, bytes); }
int aclrtFree(void* address) { return free(address), 0; }
int aclrtFreeHost(void* address) { return free(address), 0; }
int aclrtMemset(void* address, size_t, int value, size_t bytes) { return memset(address, value, bytes), 0; }
int aclrtMemcpy(void* to, size_t, const void* from, size_t bytes, int) {
  memmove(to, from, bytes);
  return synchronize();
}
int aclrtMemcpyAsync(void* to, size_t, const void* from, size_t bytes, int, void* stream) {
  standin::add("async_copies", 1);
  const standin::Work copy = [=] { memmove(to, from, bytes); };
  standin::get("idle_kernels") ? copy() : standin::submit(stream, copy);  // a copy is no kernel
  return 0;
}

int aclrtCreateStream(void** stream) { return give(stream, new Stream); }
int aclrtCreateStreamWithConfig(void** stream, uint32_t, uint32_t) { return give(stream, new Stream); }
int aclrtStreamQuery(void*, int* status) { return give(status, 0); }
int aclrtStreamGetId(void* stream, int* id) { return give(id, reinterpret_cast<uintptr_t>(stream) & 0xFFFFFFF); }
int aclrtSynchronizeStream(Stream* stream) { return synchronize(stream); }
int aclrtSynchronizeStreamWithTimeout(Stream* stream, int) { return synchronize(stream); }
int aclrtSynchronizeDevice() { return standin::add("device_syncs", 1), synchronize(); }
int aclrtSynchronizeDeviceWithTimeout(int) { return aclrtSynchronizeDevice(); }
int aclrtSynchronizeEvent(void*) { return synchronize(); }

int aclrtCreateEventExWithFlag(void** event, uint32_t) { return give(event, malloc(1)); }
int aclrtCreateEventWithFlag(void** event, uint32_t) { return give(event, malloc(1)); }
int aclrtDestroyEvent(void* event) { return free(event), 0; }
int aclrtQueryEventStatus(void*, int* status) { return give(status, 1); }
int aclrtEventElapsedTime(float* milliseconds, void*, void*) { return give(milliseconds, 0); }

int aclrtGetSysParamOpt(int option, int64_t* value) {
  std::lock_guard lock(state.mutex);
  return give(value, state.options[option]);
}
int aclrtSetSysParamOpt(int option, int64_t value) {
  std::lock_guard lock(state.mutex);
  return give(&state.options[option], value);
}
size_t aclGetCompileoptSize(int) { return sizeof "disable"; }
// Whether torch_npu compiles legacy operators by default, and does not call aclnn's.
int aclGetCompileopt(int, char* value, size_t) {
  return strcpy(value, standin::is_a2() || standin::is_a5() ? "disable" : "enable"), 0;
}

int aclmdlRICaptureBegin(Stream* stream, int) {
  standin::add("captures", 1);
  return give(&stream->capture, new Graph);
}
int aclmdlRICaptureGetInfo(Stream* stream, int* status, void** graph) {
  Graph* capture = stream ? stream->capture : nullptr;
  if (graph) *graph = capture;
  return give(status, capture != nullptr);
}
int aclmdlRICaptureEnd(Stream* stream, void** graph) {
  standin::add("captures", -1);
  *graph = stream->capture;
  return give(&stream->capture, nullptr);
}
int aclmdlRIExecuteAsync(Graph* graph, void*) {
  for (const auto& work : *graph) work();
  return 0;
}
int aclmdlRIDestroy(Graph* graph) { return delete graph, 0; }
}
