// Chooses among the instruction sets at run time.
#include "kernels.h"

namespace ascend {

extern const Kernels kAvx512, kAvx2, kNeon, kPortable;

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#if defined(__x86_64__)
  __builtin_cpu_init();  // this may run before the library's own constructors
  // Every CPU with AVX2 and FMA also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) supported.push_back(&kAvx512);
    supported.push_back(&kAvx2);
  }
#elif defined(__aarch64__)
  supported.push_back(&kNeon);
#endif
  supported.push_back(&kPortable);
  return supported;
}

}  // namespace ascend
