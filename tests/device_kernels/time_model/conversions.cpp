// Conversions between element types. The last letter of a name, where there is one, says how it rounds.
#include <cmath>
#include <limits>

#include "numbers.h"
#include "vectors.h"

namespace {

float round_to_integer(float x, char rounding) {
  switch (rounding) {
    case 'r':
      return std::nearbyint(x);
    case 'a':
      return std::round(x);
    case 'f':
      return std::floor(x);
    case 'c':
      return std::ceil(x);
    default:
      return std::trunc(x);
  }
}

// An integer that does not fit is clamped, unless the control register says to keep its low bits.
template <class Out>
Out narrow(int64_t x) {
  if (field(core.control, 59, 1)) return Out(x);
  return std::clamp<int64_t>(x, std::numeric_limits<Out>::min(), std::numeric_limits<Out>::max());
}

int64_t to_int64(float x) {
  if (x != x) return 0;
  return x >= 0x1p63f ? INT64_MAX : x < -0x1p63f ? INT64_MIN : int64_t(x);
}

template <class Out, class In>
void define_to_integer(const std::string& types) {
  for (const char rounding : {'r', 'a', 'f', 'c', 'z'}) {
    const auto convert = [rounding](In x) { return narrow<Out>(to_int64(round_to_integer(x, rounding))); };
    define("VCONV." + types + rounding + ".v220", unary<Out, In>(costs::kConvert, convert));
  }
}

// Exact, or to the nearest.
template <class Out, class In>
void define_cast(const std::string& name, costs::Rate cost = costs::kConvert) {
  define("VCONV." + name + ".v220", unary<Out, In>(cost, [](In x) { return x; }));
}

}  // namespace

void define_conversions() {
  define_to_integer<int64_t, float>("f322s64");
  define_to_integer<int32_t, float>("f322s32");
  define_to_integer<int16_t, float>("f322s16");
  define_to_integer<int32_t, float16>("f162s32");
  define_to_integer<int16_t, float16>("f162s16");
  define_to_integer<int8_t, float16>("f162s8");
  define_to_integer<uint8_t, float16>("f162u8");
  define_to_integer<int32_t, bfloat16>("bf162s32");
  for (const char rounding : {'r', 'a', 'f', 'c', 'z'}) {
    const auto round = [rounding](float x) { return round_to_integer(x, rounding); };
    define(std::string("VCONV.f322f32") + rounding + ".v220", unary<float, float>(costs::kConvert, round));
  }

  define_cast<float, bfloat16>("bf162f32", costs::kWidenBfloat16);
  define_cast<float, float16>("f162f32");
  define_cast<float, int16_t>("s162f32");
  define_cast<float, int32_t>("s322f32r");
  define_cast<float, int64_t>("s642f32r.1");
  define_cast<bfloat16, float>("f322bf16r");
  define_cast<float16, float>("f322f16r");
  define_cast<float16, int8_t>("s82f16");
  define_cast<float16, uint8_t>("u82f16");
  define_cast<float16, int16_t>("s162f16r");
  define_cast<int64_t, int32_t>("s322s64.1");
  define("VCONV.s642s32.1.v220", unary<int32_t, int64_t>(costs::kConvert, narrow<int32_t>));
  define("VCONV.s322s16.v220", unary<int16_t, int32_t>(costs::kConvert, narrow<int16_t>));
}

// LLVM calls this for a scalar conversion, and GCC's library has it only from version 13. A float16 is the carrier
// that returns the bits in the right register.
extern "C" float16 __truncsfbf2(float x) { return from_bits<float16>(bfloat16(x).bits); }
