// The three element types, as loads and stores of float32 vectors.

struct Float32 {
  using Element = float;
  static F32 read(const Element* address) { return load<F32>(address); }
};

struct Float16 {
  using Element = uint16_t;
  static constexpr int kDroppedBits = 13;
  static F32 read(const Element* address) { return from_float16(load<U16>(address)); }
  static U16 pack(F32 value) { return to_float16(value); }
  // Subnormals drop more than `kDroppedBits`.
  static Mask rounds_elsewhere(F32 value) { return at_least(splat<F32>(0x1p-14f), value); }
};

struct BFloat16 {
  using Element = uint16_t;
  static constexpr int kDroppedBits = 16;
  static F32 read(const Element* address) { return (F32)(extend(load<U16>(address)) << 16); }
  static U16 pack(F32 value) { return truncate(((U32)value + 0x7FFF + ((U32)value >> 16 & 1)) >> 16); }
  static Mask rounds_elsewhere(F32) { return 0; }
};

// `function<Format>(...)` for the format that `dtype` names.
#define FOR_FORMAT(dtype, function, ...)                         \
  ((dtype) == DType::kFloat32   ? function<Float32>(__VA_ARGS__) \
   : (dtype) == DType::kFloat16 ? function<Float16>(__VA_ARGS__) \
                                : function<BFloat16>(__VA_ARGS__))
