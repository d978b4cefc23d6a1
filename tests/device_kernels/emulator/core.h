// What a translated kernel needs of one vector core of an A2. It includes nothing, so that kernels compile quickly.
#pragma once

// A memref: `size` elements at `data`, within the allocation from `begin` to `end`.
struct View {
  char* data;
  long size;
  int bits;
  char *begin, *end;
};

// What a launch did, for the tests of cost.
struct Work {
  long logarithms, elements_read;
};

[[noreturn]] void fault(const char* what);

View on_chip(long address, long size, int bits);
View on_stack(void* data, long size, int bits);
View slice(View view, long offset, long size);
// Checks that the element lies in its view and in its allocation.
void* element(View view, long index);
void set_flag(int from_pipe, int to_pipe, long event);
void wait_flag(int from_pipe, int to_pipe, long event);

// The launcher's bytes, each argument aligned to its size.
struct Arguments {
  const char* packed;
  const long* extents;  // the bytes behind each pointer, or null if nobody knows
  long offset = 0;

  template <class T>
  T next() {
    T value;
    offset = (offset + sizeof value - 1) / sizeof value * sizeof value;
    __builtin_memcpy(&value, packed + offset, sizeof value);
    offset += sizeof value;
    return value;
  }

  View next_view(int bits) {
    char* data = next<char*>();
    const long bytes = extents ? *extents++ : 1L << 40;
    return {data, bytes * 8 / bits, bits, data, data + bytes};
  }
};

// Runs the blocks one after another. Returns what went wrong, or null.
const char* run_blocks(void (*kernel)(long block, Arguments), long blocks, Arguments arguments, Work* work);

template <class To, class From>
To bitcast(From value) {
  return __builtin_bit_cast(To, value);
}

// An index in an affine map. Its division rounds down.
struct Affine {
  long value;
  Affine(long value) : value(value) {}
  friend Affine operator+(Affine a, Affine b) { return a.value + b.value; }
  friend Affine operator-(Affine a, Affine b) { return a.value - b.value; }
  friend Affine operator-(Affine a) { return -a.value; }
  friend Affine operator*(Affine a, Affine b) { return a.value * b.value; }
  friend Affine operator%(Affine a, Affine b) { return (a.value % b.value + b.value) % b.value; }
  friend Affine operator/(Affine a, Affine b) { return (a - a % b).value / b.value; }
};

inline long affine_apply(Affine a) { return a.value; }
inline long affine_min(Affine a, Affine b) { return a.value < b.value ? a.value : b.value; }
inline long affine_max(Affine a, Affine b) { return a.value > b.value ? a.value : b.value; }
