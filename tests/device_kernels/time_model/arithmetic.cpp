// Instructions that work lane by lane. The division has the chip's error. The logarithm and the rest are exact.
#include <cmath>

#include "numbers.h"
#include "vectors.h"

namespace {

using namespace costs;

// Operands: out, x, a scalar, the word.
template <class T, class Function>
Instruction with_scalar(costs::Rate cost, Function function) {
  return [=](Operands operands) {
    const T scalar = from_bits<T>(operands[2]);
    const uint64_t word = operands[3];
    const Vector x = source_in(word, operands[1]);
    const Lanewise lanewise = each_lane<T, T>([=](T value, T, long, long) { return function(value, scalar); });
    spend(cost, lanewise.run(word, destination_in(word, operands[0]), x, x));
  };
}

// Operands: out, a scalar, the word.
template <class Bits>
void fill(Operands operands) {
  const Bits scalar = operands[1];
  const Vector out = destination_in(operands[2], operands[0]);
  spend(kCopy, each_lane<Bits, Bits>([=](Bits, Bits, long, long) { return scalar; }).run(operands[2], out, out, out));
}

template <class T>
void define_sums_and_products(const std::string& type) {
  const auto maximum = [](T a, T b) { return larger(a, b); };
  const auto minimum = [](T a, T b) { return smaller(a, b); };
  define("VADD." + type, binary<T>(kAdd, std::plus<T>()));
  define("VSUB." + type, binary<T>(kAdd, std::minus<T>()));
  define("VMUL." + type, binary<T>(kMultiply, std::multiplies<T>()));
  define("VMAX." + type, binary<T>(kAdd, maximum));
  define("VMIN." + type, binary<T>(kAdd, minimum));
  define("VADDS." + type, with_scalar<T>(kAddScalar, std::plus<T>()));
  define("VMULS." + type, with_scalar<T>(kMultiplyScalar, std::multiplies<T>()));
  define("VMAXS." + type, with_scalar<T>(kClampScalar, maximum));
  define("VMINS." + type, with_scalar<T>(kClampScalar, minimum));
}

template <class T>
void define_shifts(const std::string& type) {
  constexpr int64_t kLongest = 32;  // shifts everything out
  const auto left = [](T x, T by) { return uint64_t(x) << std::min<uint64_t>(by, kLongest); };
  const auto right = [](T x, T by) { return int64_t(x) >> std::min<uint64_t>(by, kLongest); };
  define("VSHL." + type, with_scalar<T>(kShift, left));
  define("VSHR." + type, [shift = with_scalar<T>(kShift, right)](Operands operands) {
    if (operands[4]) fault("the model has no shift that rounds");
    shift(operands);
  });
}

void define_bit_operations() {
  for (const std::string type : {"s16", "u16"}) {
    define("VAND." + type, binary<uint16_t>(kAndOr, std::bit_and<uint16_t>()));
    define("VOR." + type, binary<uint16_t>(kAndOr, std::bit_or<uint16_t>()));
    define("VNOT." + type, unary<uint16_t, uint16_t>(kNot, std::bit_not<uint16_t>()));
  }
  define_shifts<int16_t>("s16");
  define_shifts<uint16_t>("u16");
  define_shifts<int32_t>("s32");
  define_shifts<uint32_t>("u32");
}

void define_float_functions() {
  define("VDIV.f32", binary<float>(kDivide, [](float a, float b) { return divide(a, b); }));
  define("VABS.f32", unary<float, float>(kAbsolute, [](float x) { return std::fabs(x); }));
  define("VABS.f16", unary<uint16_t, uint16_t>(kAbsolute, [](uint16_t bits) { return bits & 0x7FFF; }));
  define("VRELU.f32", unary<float, float>(kClampScalar, [](float x) { return larger(x, 0.0f); }));
  define("VSQRT.f32", unary<float, float>(kSquareRoot, [](float x) { return std::sqrt(x); }));
  define("VEXP.f32", unary<float, float>(kExponential, [](double x) { return std::exp(x); }));
  const Instruction logarithm = unary<float, float>(kLogarithm, [](double x) { return std::log(x); });
  define("VLN.f32", [logarithm](Operands operands) {
    constexpr long kFloats = kLanes<float, float>;
    for (long repeat = 0; repeat < count_repeats(operands[2], kFloats); ++repeat) {
      core.work.logarithms += __builtin_popcountll(live_lanes(repeat, kFloats));
    }
    logarithm(operands);
  });
}

// Writes a bit for each lane, whatever the mask. Operands: out, x, y or a scalar, the word.
template <class T, class Predicate>
Instruction compare(bool has_scalar, Predicate holds) {
  return [=](Operands operands) {
    constexpr long kCount = kLanes<T, T>;
    const long repeats = count_repeats(operands[3], kCount);
    const Vector x = has_scalar ? source_in(operands[3], operands[1]) : one_of_three(operands, 1);
    alignas(32) char x_scratch[kRepeatBytes], y_scratch[kRepeatBytes];
    T scalars[kCount];
    std::fill_n(scalars, kCount, from_bits<T>(operands[2]));
    for (long repeat = 0; repeat < repeats; ++repeat) {
      const T* a = static_cast<const T*>(x.read(repeat, kRepeatBytes, x_scratch));
      const T* b = scalars;
      if (!has_scalar) b = static_cast<const T*>(one_of_three(operands, 2).read(repeat, kRepeatBytes, y_scratch));
      uint8_t bits[kCount / 8] = {};
      for (long lane = 0; lane < kCount; ++lane) bits[lane / 8] |= holds(a[lane], b[lane]) << lane % 8;
      std::memcpy(in_buffer(operands[0] + repeat * sizeof bits, sizeof bits), bits, sizeof bits);
    }
    spend(kCompare, repeats);
  };
}

template <class T, template <class> class Predicate>
void define_comparison(const std::string& name) {
  define("VCMPV." + name, compare<T>(false, Predicate<T>()));
  define("VCMPVS." + name, compare<T>(true, Predicate<T>()));
}

template <class T>
void define_comparisons(const std::string& type) {
  define_comparison<T, std::equal_to>("EQ." + type);
  define_comparison<T, std::not_equal_to>("NE." + type);
  define_comparison<T, std::less>("LT." + type);
  define_comparison<T, std::less_equal>("LE." + type);
  define_comparison<T, std::greater>("GT." + type);
  define_comparison<T, std::greater_equal>("GE." + type);
}

// Takes x where a bit is set, and y elsewhere. The mode says what the selector register holds.
template <class Bits>
void select(Operands operands) {
  enum { kHoldsBits, kHoldsY, kHoldsAddressOfBits };
  constexpr long kCount = kLanes<Bits, Bits>;
  const long mode = field(operands[3], 48, 2);
  const uint8_t* bits = reinterpret_cast<const uint8_t*>(core.selector);
  if (mode != kHoldsBits) bits = elements_at<uint8_t>(mode == kHoldsY ? operands[2] : uint32_t(core.selector[0]));
  const long bits_per_repeat = mode == kHoldsBits ? 0 : kCount;
  const Bits scalar = core.selector[0];

  const Lanewise lanewise = each_lane<Bits, Bits>([=](Bits x, Bits y, long lane, long repeat) {
    const unsigned long place = repeat * bits_per_repeat + lane;
    return bits[place / 8] >> place % 8 & 1 ? x : mode == kHoldsY ? scalar : y;
  });
  const Vector x = one_of_three(operands, 1);
  const Vector y = mode == kHoldsY ? x : one_of_three(operands, 2);
  spend(kSelect, lanewise.run(operands[3], one_of_three(operands, 0), x, y));
}

}  // namespace

void define_arithmetic() {
  define_sums_and_products<float>("f32");
  define_sums_and_products<float16>("f16");
  define_sums_and_products<int32_t>("s32");
  define_sums_and_products<int16_t>("s16");
  define_bit_operations();
  define_float_functions();

  for (const std::string type : {"f32", "s32", "u32"}) define("MOVEV." + type, fill<uint32_t>);
  for (const std::string type : {"f16", "bf16", "s16", "u16"}) define("MOVEV." + type, fill<uint16_t>);

  define_comparisons<float>("f32");
  define_comparisons<float16>("f16");
  define_comparison<int32_t, std::equal_to>("EQ.s32");
  define("VSEL.f32.1", select<uint32_t>);
  define("VSEL.f16.1", select<uint16_t>);
}
