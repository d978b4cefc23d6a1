// Part of libascendcl.so: sliced chips, and the limits on the cores of a device or a stream.
#include <cstdlib>
#include <map>
#include <mutex>

#include "machine.h"

namespace {

constexpr int kCube = 0, kVector = 1, kInvalidValue = 107000;

struct Limits {
  std::mutex mutex;
  std::map<std::pair<int, int>, uint32_t> of_devices;
  std::map<std::pair<const void*, int>, uint32_t> of_streams;
};

Limits& limits = *new Limits;
thread_local const void* bound_stream = nullptr;

uint32_t physical_cores(int type) {
  const char* slice = getenv("STANDIN_VECTOR_CORES");
  const bool has_40 = standin::soc_starts_with("Ascend910B3") || standin::soc_starts_with("Ascend910B4");
  const uint32_t vector = slice ? atoi(slice) : has_40 ? 40 : standin::is_a5() ? 72 : 48;
  return type == kVector ? vector : vector / 2;
}

template <class Map, class Owner>
int set_limit(Map& map, Owner owner, int type, uint32_t cores) {
  if (cores > physical_cores(type)) return standin::fail(kInvalidValue, "more cores than the device has");
  std::lock_guard lock(limits.mutex);
  map[{owner, type}] = cores;
  return 0;
}

template <class Map, class Owner>
int reset_limits(Map& map, Owner owner) {
  std::lock_guard lock(limits.mutex);
  for (int type : {kCube, kVector}) map.erase({owner, type});
  return 0;
}

// A stream's limit holds even where it is above the device's.
uint32_t cores_of(int device, const void* stream, int type) {
  std::lock_guard lock(limits.mutex);
  if (limits.of_streams.count({stream, type})) return limits.of_streams[{stream, type}];
  return limits.of_devices.count({device, type}) ? limits.of_devices[{device, type}] : physical_cores(type);
}

}  // namespace

int standin::vector_cores() {
  // As if another thread had set this limit at the last moment.
  if (const int64_t late = get("late_core_limit")) set_limit(limits.of_devices, current_device(), kVector, late);
  return cores_of(current_device(), bound_stream, kVector);
}

extern "C" {

int aclrtSetDeviceResLimit(int device, int type, uint32_t cores) {
  return set_limit(limits.of_devices, device, type, cores);
}
int aclrtSetStreamResLimit(const void* stream, int type, uint32_t cores) {
  return set_limit(limits.of_streams, stream, type, cores);
}
int aclrtResetDeviceResLimit(int device) { return reset_limits(limits.of_devices, device); }
int aclrtResetStreamResLimit(const void* stream) { return reset_limits(limits.of_streams, stream); }

int aclrtGetDeviceResLimit(int device, int type, uint32_t* cores) {
  return *cores = cores_of(device, nullptr, type), 0;
}
int aclrtGetStreamResLimit(const void* stream, int type, uint32_t* cores) {
  return *cores = cores_of(standin::current_device(), stream, type), 0;
}
int aclrtGetResInCurrentThread(int type, uint32_t* cores) { return aclrtGetStreamResLimit(bound_stream, type, cores); }

int aclrtUseStreamResInCurrentThread(const void* stream) { return bound_stream = stream, 0; }
int aclrtUnuseStreamResInCurrentThread(const void* stream) {
  if (bound_stream == stream) bound_stream = nullptr;
  return 0;
}
}
