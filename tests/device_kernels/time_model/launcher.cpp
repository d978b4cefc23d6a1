// libruntime.so: what triton-ascend's launcher needs beyond the stand-in for CANN.
// A kernel's "binary" is a host library, so a launch runs in stream order like any other work, and needs no Python.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "launch.h"
#include "standin.h"

namespace {

constexpr int kInvalidBinary = 107000;

struct Function {
  std::string name;
  decltype(Launch::run_block) run_block;
};

}  // namespace

extern "C" {

int aclrtBinaryLoadFromData(const char* data, size_t size, const void*, void** library) {
  const int file = memfd_create("kernel", MFD_CLOEXEC);  // stays open, since dlopen knows a library by its path
  if (write(file, data, size) != static_cast<ssize_t>(size)) return standin::fail(kInvalidBinary, "a short write");
  *library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *library ? 0 : standin::fail(kInvalidBinary, "not a kernel of the time model");
}

int aclrtBinaryGetFunction(void* library, const char* name, Function** function) {
  *function = new Function{name, reinterpret_cast<decltype(Launch::run_block)>(dlsym(library, "run_block"))};
  return 0;
}

int aclrtLaunchKernelWithHostArgs(Function* function, uint32_t blocks, void* stream, void*, const char* arguments,
                                  size_t size, void*, size_t) {
  standin::log_launch("triton:" + function->name, stream, blocks, false, "");
  standin::submit(stream, [=, packed = std::string(arguments, size)] {
    const Launch launch{function->run_block, packed.data(), blocks};
    std::vector<Work> work(blocks);
    double microseconds;
    if (const char* what = run_launch(&launch, work.data(), &microseconds)) {
      fprintf(stderr, "%s: %s\n", function->name.c_str(), what);
      abort();
    }
  });
  return 0;
}

int aclrtMemsetAsync(void* to, size_t, int value, size_t bytes, void* stream) {
  standin::submit(stream, [=] { memset(to, value, bytes); });
  return 0;
}

int aclrtGetHardwareSyncAddr(void** address) {
  static long unused;
  *address = &unused;
  return 0;
}

// Only a profiler reads these.
long MsprofSysCycleTime() { return 0; }
long MsprofGetHashId() { return 0; }
long MsprofReportApi() { return 0; }
long MsprofReportCompactInfo() { return 0; }
long MsprofReportAdditionalInfo() { return 0; }
}
