// A thread may flush denormals to zero or round another way. No result may follow that.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace ascend {

#if defined(__x86_64__)
struct FloatMode {
  uint32_t mxcsr;

  static FloatMode current() { return {_mm_getcsr()}; }
  static FloatMode standard() { return {0x1F80}; }
  bool is_standard() const { return (mxcsr & ~0x3Fu) == standard().mxcsr; }  // the low bits only record events
  void install() const { _mm_setcsr(mxcsr); }
};
#elif defined(__aarch64__)
struct FloatMode {
  uint64_t fpcr;

  static FloatMode current() {
    FloatMode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode.fpcr));
    return mode;
  }
  static FloatMode standard() { return {0}; }
  bool is_standard() const { return fpcr == 0; }
  void install() const { asm volatile("msr fpcr, %0" : : "r"(fpcr) : "memory"); }
};
#else
struct FloatMode {
  std::fenv_t environment;
  bool is_default;

  static FloatMode current() {
    FloatMode mode{};
    std::fegetenv(&mode.environment);
    return mode;
  }
  static FloatMode standard() { return {{}, true}; }
  bool is_standard() const { return is_default; }
  void install() const { std::fesetenv(is_default ? FE_DFL_ENV : &environment); }
};
#endif

// Holds this thread in the standard mode. A compiler may move arithmetic that it can see out of the scope, so what
// runs here is a call through a pointer, or uses volatile values.
class StandardFloats {
 public:
  StandardFloats() : saved_(FloatMode::current()) {
    if (!saved_.is_standard()) FloatMode::standard().install();
  }
  ~StandardFloats() {
    if (!saved_.is_standard()) saved_.install();
  }
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;

 private:
  FloatMode saved_;
};

inline float to_float32(double value) {
  const StandardFloats standard;
  const volatile double wide = value;
  const volatile float rounded = static_cast<float>(wide);
  return rounded;
}

}  // namespace ascend
