#include "tensors.h"

#include <algorithm>

namespace {

template <class T>
T read_as(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write_as(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

// To the nearest number with `digits` significant bits and an exponent of at least `lowest`, ties to even.
float round_to_digits(float value, int digits, int lowest) {
  if (!std::isfinite(value) || value == 0) return value;
  const int step = std::max(std::ilogb(value), lowest) - digits + 1;
  return std::ldexp(std::nearbyint(std::ldexp(double(value), -step)), step);
}

float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31
                              ? (fraction ? NAN : INFINITY)
                              : std::ldexp(float(fraction + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

uint16_t to_half(float value) {
  const float magnitude = std::fabs(round_to_digits(value, 11, -14));
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return 0x7E00;
  if (magnitude > 65504) return sign | 0x7C00;
  const int exponent = magnitude < 0x1p-14f ? -14 : std::ilogb(magnitude);
  return sign | (((exponent + 14) << 10) + int(std::ldexp(magnitude, 10 - exponent)));
}

// Calls `visit(address, bytes between elements, elements so far, count)` for each part of a run that lies in one line.
template <class Visit>
void by_lines(const aclTensor& tensor, int64_t first, int64_t count, Visit visit) {
  const int64_t length = tensor.rank() ? tensor.shape.back() : 1;
  const int64_t step = tensor.rank() ? tensor.strides.back() * item_size(tensor.dtype) : 0;
  for (int64_t done = 0, part; done < count; done += part) {
    part = std::min(count - done, length - (first + done) % length);
    visit(tensor.address(first + done), step, done, part);
  }
}

}  // namespace

int64_t product(const Ints& values) {
  int64_t result = 1;
  for (int64_t value : values) result *= value;
  return result;
}

int item_size(int dtype) {
  switch (dtype) {
    case kInt8:
    case kUInt8:
    case kBool:
      return 1;
    case kHalf:
    case kBFloat16:
    case kInt16:
    case kUInt16:
      return 2;
    case kFloat:
    case kInt32:
    case kUInt32:
      return 4;
    case kComplex128:
      return 16;
    default:
      return 8;
  }
}

bool is_real_float(int dtype) { return dtype == kFloat || dtype == kHalf || dtype == kBFloat16 || dtype == kDouble; }
bool is_complex(int dtype) { return dtype == kComplex64 || dtype == kComplex128; }

Value read_value(const void* address, int dtype) {
  switch (dtype) {
    case kFloat:
    case kComplex64:
      return read_as<float>(address);
    case kDouble:
    case kComplex128:
      return read_as<double>(address);
    case kHalf:
      return from_half(read_as<uint16_t>(address));
    case kBFloat16: {
      const uint32_t bits = uint32_t{read_as<uint16_t>(address)} << 16;
      return read_as<float>(&bits);
    }
    case kInt8:
      return read_as<int8_t>(address);
    case kInt16:
      return read_as<int16_t>(address);
    case kInt32:
      return read_as<int32_t>(address);
    case kInt64:
      return read_as<int64_t>(address);
    case kUInt16:
      return read_as<uint16_t>(address);
    case kUInt32:
      return read_as<uint32_t>(address);
    case kUInt64:
      return read_as<uint64_t>(address);
    default:
      return read_as<uint8_t>(address);
  }
}

void write_value(void* address, int dtype, Value value) {
  switch (dtype) {
    case kFloat:
    case kComplex64:
      return write_as<float>(address, value);
    case kDouble:
    case kComplex128:
      return write_as<double>(address, value);
    case kHalf:
      return write_as(address, to_half(value));
    case kBFloat16: {
      const float rounded = round_to_digits(value, 8, -126);
      return write_as<uint16_t>(address, read_as<uint32_t>(&rounded) >> 16);
    }
    case kBool:
      return write_as<bool>(address, value != 0);
    default: {
      const uint64_t bits = value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
      std::memcpy(address, &bits, item_size(dtype));
    }
  }
}

Value rounded_to(int dtype, Value value) {
  char element[16];
  write_value(element, dtype, value);
  return read_value(element, dtype);
}

void copy_element(void* to, int to_dtype, const void* from, int from_dtype) {
  if (to_dtype == from_dtype) return void(std::memmove(to, from, item_size(to_dtype)));
  write_value(to, to_dtype, read_value(from, from_dtype));
  if (!is_complex(to_dtype)) return;
  const char* imaginary = static_cast<const char*>(from) + item_size(from_dtype) / 2;
  write_value(static_cast<char*>(to) + item_size(to_dtype) / 2, to_dtype,
              is_complex(from_dtype) ? read_value(imaginary, from_dtype) : 0);
}

int64_t aclTensor::numel() const { return product(shape); }

char* aclTensor::address(int64_t index) const {
  int64_t element = offset;
  for (int64_t d = rank() - 1; d >= 0; index /= shape[d--]) element += index % shape[d] * strides[d];
  return data + element * item_size(dtype);
}

Value aclTensor::at(int64_t index) const { return read_value(address(index), dtype); }
void aclTensor::set(int64_t index, Value value) const { write_value(address(index), dtype, value); }

template <class T>
void aclTensor::load(int64_t first, int64_t count, T* into) const {
  by_lines(*this, first, count, [&](const char* address, int64_t step, int64_t done, int64_t part) {
    const auto each = [=](auto read) {
      for (int64_t i = 0; i < part; ++i) into[done + i] = read(address + i * step);
    };
    if (dtype == kFloat) return each([](const char* at) { return read_as<float>(at); });
    if (dtype == kInt32) return each([](const char* at) { return read_as<int32_t>(at); });
    if (dtype == kInt64) return each([](const char* at) { return read_as<int64_t>(at); });
    if (dtype == kBool) return each([](const char* at) { return read_as<uint8_t>(at); });
    each([this](const char* at) { return read_value(at, dtype); });
  });
}

template <class T>
void aclTensor::store(int64_t first, int64_t count, const T* from) const {
  by_lines(*this, first, count, [&](char* address, int64_t step, int64_t done, int64_t part) {
    const auto each = [=](auto write) {
      for (int64_t i = 0; i < part; ++i) write(address + i * step, from[done + i]);
    };
    if (dtype == kFloat) return each([](char* at, T value) { write_as<float>(at, value); });
    if (dtype == kInt32) return each([](char* at, T value) { write_as<int32_t>(at, int64_t(value)); });
    if (dtype == kInt64) return each([](char* at, T value) { write_as<int64_t>(at, value); });
    if (dtype == kBool) return each([](char* at, T value) { write_as<bool>(at, value != 0); });
    each([this](char* at, T value) { write_value(at, dtype, value); });
  });
}

template void aclTensor::load(int64_t, int64_t, double*) const;
template void aclTensor::load(int64_t, int64_t, int64_t*) const;
template void aclTensor::load(int64_t, int64_t, Value*) const;
template void aclTensor::store(int64_t, int64_t, const double*) const;
template void aclTensor::store(int64_t, int64_t, const int64_t*) const;
template void aclTensor::store(int64_t, int64_t, const Value*) const;

aclTensor aclTensor::broadcast_to(const Ints& other) const {
  aclTensor view = *this;
  for (int64_t d = 0; d < rank(); ++d) view.strides[d] = shape[d] == 1 ? 0 : strides[d];
  view.strides.insert(view.strides.begin(), other.size() - shape.size(), 0);
  view.shape = other;
  return view;
}

aclTensor aclTensor::along(int64_t dim) const {
  if (rank() == 0) return broadcast_to({1});
  aclTensor view = *this;
  dim = (dim + rank()) % rank();
  for (Ints* each : {&view.shape, &view.strides})
    std::rotate(each->begin() + dim, each->begin() + dim + 1, each->end());
  return view;
}

std::string to_json(const Ints& values) {
  std::string text;
  for (int64_t value : values) text += (text.empty() ? "" : ",") + std::to_string(value);
  return "[" + text + "]";
}

std::string aclTensor::json() const {
  if (!standin::get("logging")) return "";
  return "{\"shape\":" + to_json(shape) + ",\"strides\":" + to_json(strides) +
         ",\"storage\":" + to_json(storage_shape) + ",\"offset\":" + std::to_string(offset) +
         ",\"dtype\":" + std::to_string(dtype) + ",\"format\":" + std::to_string(format) +
         ",\"data\":" + std::to_string(reinterpret_cast<uintptr_t>(data)) + "}";
}

void reduce_into(const aclTensor& self, Ints dims, const aclTensor& out, Value (*reduce)(const std::vector<Value>&)) {
  aclTensor view = self;
  for (int64_t& dim : dims) dim += dim < 0 ? self.rank() : 0;
  std::sort(dims.rbegin(), dims.rend());
  for (int64_t dim : dims) view = view.along(dim);
  for (int64_t i = 0, count = out.numel(); i < count; ++i) {
    std::vector<Value> values(self.numel() / count);
    view.load(i * values.size(), values.size(), values.data());
    out.set(i, reduce(values));
  }
}
