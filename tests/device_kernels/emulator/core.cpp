// One vector core of an A2: its buffer, its flags and the vector routines that the compiler calls.
// A routine's meaning is our reading of its name. Pipes run in program order, and the logarithm is exact.
// The division has the chip's error.
#include "core.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <set>
#include <tuple>
#include <type_traits>

#include "../../cann_standin/division.h"

bool harsh_division = false;  // a test may set it

namespace {

constexpr long kBufferBytes = 192 * 1024, kLongest = 4096;
constexpr int kPoison = 0xA5;
constexpr int kRoundToEven = 0, kTruncate = 4;

struct Core {
  alignas(32) char buffer[kBufferBytes];
  std::set<std::tuple<int, int, long>> flags;
  Work work;
};

thread_local Core core;

struct bfloat16_t {
  uint16_t bits;
  bfloat16_t() = default;
  bfloat16_t(float value) {
    const auto wide = bitcast<uint32_t>(value);
    bits = (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return bitcast<float>(uint32_t{bits} << 16); }
};

using half = _Float16;

long bytes_of(View view) { return (view.size * view.bits + 7) / 8; }

char* checked(View view) {
  if (view.size < 0) fault("a view of negative size");
  if (view.size && (view.data < view.begin || view.data + bytes_of(view) > view.end)) fault("an access out of bounds");
  return view.data;
}

char* aligned(View view) {
  if (reinterpret_cast<uintptr_t>(view.data) % 32) fault("a vector that is not aligned");
  return checked(view);
}

// An operand, copied out, so that the scratch and the result may overlap it. One value is broadcast.
template <class T>
struct Lanes {
  T values[kLongest];

  Lanes(T value, long count) { std::fill_n(values, count, value); }
  Lanes(View view, long count) {
    const char* data = aligned(view);
    if (count > kLongest || (view.size != count && view.size != 1)) fault("operands of different sizes");
    if constexpr (std::is_same_v<T, bool>) {
      for (long i = 0; i < view.size; ++i) values[i] = data[i / 8] >> i % 8 & 1;
    } else {
      memcpy(values, data, bytes_of(view));
    }
    std::fill(values + view.size, values + count, values[0]);
  }
  T operator[](long i) const { return values[i]; }
};

void poison(View scratch) { memset(checked(scratch), kPoison, bytes_of(scratch)); }

template <class T, class Function>
void write(View out, Function value_at) {
  char* data = aligned(out);
  if (!std::is_same_v<T, bool> && out.bits != 8 * sizeof(T)) fault("a result of another type");
  if constexpr (std::is_same_v<T, bool>) {
    memset(data, 0, bytes_of(out));
    for (long i = 0; i < out.size; ++i) data[i / 8] |= value_at(i) << i % 8;
  } else {
    for (long i = 0; i < out.size; ++i) reinterpret_cast<T*>(data)[i] = value_at(i);
  }
}

template <class From, class To, class Function>
void unary(View x, View out, Function function) {
  const Lanes<From> a(x, out.size);
  write<To>(out, [&](long i) { return function(a[i]); });
}

template <class From, class To, class Second, class Function>
void binary(View x, Second y, View out, View scratch, Function function) {
  const Lanes<From> a(x, out.size), b(y, out.size);
  poison(scratch);
  write<To>(out, [&](long i) { return function(a[i], b[i]); });
}

template <class First, class Second>
void choose(View mask, First x, Second y, View out, View scratch) {
  const Lanes<bool> chosen(mask, out.size);
  const Lanes<float> a(x, out.size), b(y, out.size);
  poison(scratch);
  write<float>(out, [&](long i) { return chosen[i] ? a[i] : b[i]; });
}

template <class Function>
void reduce(View x, View out, View scratch, float result, Function function) {
  const Lanes<float> a(x, x.size);
  for (long i = 0; i < x.size; ++i) result = function(result, a[i]);
  poison(scratch);
  write<float>(out, [&](long) { return result; });
}

void copy(View from, View to) {
  if (from.size != to.size) fault("a copy between different sizes");
  memmove(checked(to), checked(from), bytes_of(to));
}

// A load writes whole blocks of 32 bytes. Mode 2 fills the last with `padding`.
template <class T>
void load(View from, View to, int mode, T padding, long left_padding) {
  if (left_padding) fault("a load with padding on the left");
  View blocks = to;
  blocks.size = (bytes_of(to) + 31) / 32 * 32 / sizeof(T);
  mode == 2 ? write<T>(blocks, [&](long) { return padding; }) : poison(blocks);
  copy(from, to);
  core.work.elements_read += from.size;
}

void store(View from, View to, int atomic) {
  if (atomic) fault("an atomic store");
  aligned(from);
  copy(from, to);
}

void deinterleave(View x, View out, int channel) {
  const Lanes<int> a(x, 2 * out.size);
  write<int>(out, [&](long i) { return a[2 * i + channel]; });
}

void interleave(View x, View y, View out, View scratch) {
  const Lanes<int> a(x, out.size / 2), b(y, out.size / 2);
  poison(scratch);
  write<int>(out, [&](long i) { return i % 2 ? b[i / 2] : a[i / 2]; });
}

float divide(float a, float b) { return (harsh_division ? vector_unit::divide_harshly : vector_unit::divide)(a, b); }
float largest(float a, float b) { return a > b || a != a ? a : b; }
float smallest(float a, float b) { return a < b || a != a ? a : b; }

}  // namespace

void fault(const char* what) { throw what; }

View on_chip(long address, long size, int bits) {
  const View view{core.buffer + address, size, bits, core.buffer, core.buffer + kBufferBytes};
  return aligned(view), view;
}

View on_stack(void* data, long size, int bits) {
  char* begin = static_cast<char*>(data);
  return {begin, size, bits, begin, begin + size * bits / 8};
}

View slice(View view, long offset, long size) {
  return {view.data + offset * view.bits / 8, size, view.bits, view.begin, view.end};
}

void* element(View view, long index) {
  if (index < 0 || index >= view.size) fault("an index out of bounds");
  return checked(slice(view, index, 1));
}

void set_flag(int from_pipe, int to_pipe, long event) {
  if (!core.flags.emplace(from_pipe, to_pipe, event).second) fault("a flag is set twice");
}

void wait_flag(int from_pipe, int to_pipe, long event) {
  if (!core.flags.erase({from_pipe, to_pipe, event})) fault("a wait that would hang");
}

const char* run_blocks(void (*kernel)(long, Arguments), long blocks, Arguments arguments, Work* work) try {
  core.work = *work;
  for (long block = 0; block < blocks; ++block) {
    memset(core.buffer, kPoison, kBufferBytes);
    core.flags.clear();
    kernel(block, arguments);
    if (!core.flags.empty()) fault("a flag is left set");
  }
  *work = core.work;
  return nullptr;
} catch (const char* what) {
  return what;
}

// A kernel that calls any other routine, or one of these with other types, fails to link.
#define LAMBDA(T, formula) [](T a, T b) { return formula; }
#define BINARY(name, T, formula) \
  void name##_1d_##T(View x, View y, View out, View scratch) { binary<T, T>(x, y, out, scratch, LAMBDA(T, formula)); }
#define WITH_SCALAR(name, T, formula) \
  void name##_vs_1d_##T(View x, T y, View out, View scratch) { binary<T, T>(x, y, out, scratch, LAMBDA(T, formula)); }
#define SHIFT(name, formula) \
  void name##_vs_1d_int32_t(View x, int y, View out) { binary<int, int>(x, y, out, {}, LAMBDA(int, formula)); }
#define COMPARE(name, formula) \
  void vcmp_##name##_1d_float(View x, View y, View out) { binary<float, bool>(x, y, out, {}, LAMBDA(float, formula)); }
#define REDUCE(name, formula)                                                            \
  void enablevc_reduce_##name##_r_float(View x, View out, View scratch, float initial) { \
    reduce(x, out, scratch, initial, LAMBDA(float, formula));                            \
  }
#define CAST(From, To, known_mode)                                         \
  void vcast_##From##_to_##To##_1d_with_mode(View x, View out, int mode) { \
    if (mode != known_mode) fault("a cast with an unexpected rounding");   \
    unary<From, To>(x, out, [](From a) { return static_cast<To>(a); });    \
  }
#define NARROWING(To)                                                                   \
  void vcast_int32_t_to_##To##_1d_with_overflow(View x, View out, View scratch, int) {  \
    binary<int, To>(x, 0, out, scratch, [](int a, int) { return static_cast<To>(a); }); \
  }
#define ZIPS(T)                                                                                     \
  void deinterleave_channel_0_from_2_channels_1d_##T(View x, View out) { deinterleave(x, out, 0); } \
  void deinterleave_channel_1_from_2_channels_1d_##T(View x, View out) { deinterleave(x, out, 1); } \
  void interleave_1d_##T(View x, View y, View out, View scratch) { interleave(x, y, out, scratch); }
// A 16-bit scalar travels as a float.
#define MOVES(T, Scalar)                                                                         \
  void broadcast_scalar_##T##_to_1d(Scalar x, View out) {                                        \
    write<T>(out, [&](long) { return T(x); });                                                   \
  }                                                                                              \
  void copy_ubuf_to_ubuf_1d_##T(View from, View to) { copy(from, to); }                          \
  void copy_ubuf_to_ubuf_1d_##T(View from, View to, int, Scalar) { copy(from, to); }             \
  void store_ubuf_to_gm_1d_##T(View from, View to, int atomic) { store(from, to, atomic); }      \
  void load_gm_to_ubuf_1d_##T(View from, View to, int mode, Scalar padding, long left_padding) { \
    load(from, to, mode, T(padding), left_padding);                                              \
  }

BINARY(vadd, float, a + b)
BINARY(vsub, float, a - b)
BINARY(vmul, float, (a * b))
BINARY(vdiv, float, divide(a, b))
BINARY(vmax, float, largest(a, b))
BINARY(vmin, float, smallest(a, b))
BINARY(vadd, int32_t, a + b)
BINARY(vsub, int32_t, a - b)
BINARY(vmul, int32_t, (a * b))
BINARY(vand, int32_t, (a & b))
BINARY(vor, int32_t, a | b)
BINARY(vand, bool, (a && b))
BINARY(vor, bool, a || b)
WITH_SCALAR(vadds, float, a + b)
WITH_SCALAR(vmuls, float, (a * b))
WITH_SCALAR(vdiv, float, divide(a, b))
WITH_SCALAR(vmaxs, float, largest(a, b))
WITH_SCALAR(vmins, float, smallest(a, b))
WITH_SCALAR(vadds, int32_t, a + b)
WITH_SCALAR(vmuls, int32_t, (a * b))
SHIFT(vshls, a << b)
SHIFT(vshrs, a >> b)
COMPARE(eq, a == b)
COMPARE(ge, a >= b)
COMPARE(gt, a > b)
COMPARE(le, a <= b)
COMPARE(lt, a < b)
REDUCE(max, largest(a, b))
REDUCE(min, smallest(a, b))
REDUCE(sum, a + b)
CAST(bfloat16_t, float, kRoundToEven)
CAST(float, bfloat16_t, kRoundToEven)
CAST(half, float, kRoundToEven)
CAST(float, half, kRoundToEven)
CAST(int32_t, float, kRoundToEven)
CAST(float, int32_t, kTruncate)
NARROWING(int8_t)
NARROWING(int16_t)
ZIPS(float)
ZIPS(int32_t)
MOVES(int8_t, char)
MOVES(int16_t, short)
MOVES(float, float)
MOVES(half, float)
MOVES(bfloat16_t, float)
MOVES(int32_t, int)
MOVES(int64_t, long)

void vsel_ss_1d_float(View mask, float x, float y, View out, View scratch) { choose(mask, x, y, out, scratch); }
void vsel_sv_1d_float(View mask, float x, View y, View out, View scratch) { choose(mask, x, y, out, scratch); }
void vsel_vs_1d_float(View mask, View x, float y, View out, View scratch) { choose(mask, x, y, out, scratch); }
void vsel_vv_1d_bool_float(View mask, View x, View y, View out, View scratch) { choose(mask, x, y, out, scratch); }

void vnot_1d_bool(View x, View out, View scratch) { binary<bool, bool>(x, true, out, scratch, std::bit_xor{}); }
void vnot_1d_int32_t(View x, View out, View scratch) { binary<int, int>(x, -1, out, scratch, std::bit_xor{}); }

void vabs_1d_float(View x, View out, View scratch) {
  binary<float, float>(x, 0.0f, out, scratch, [](float a, float) { return std::fabs(a); });
}

void vln_1d_float(View x, View out, View scratch) {
  binary<float, float>(x, 0.0f, out, scratch, [](float a, float) { return std::log(static_cast<long double>(a)); });
  core.work.logarithms += out.size;
}

void arange_1d_int32_t(View out, long first, long step) {
  write<int>(out, [&](long i) { return first + i * step; });
}
