#include "elements.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "division.h"

namespace elements {
namespace {

constexpr int64_t kChunk = 1024;

template <class T>
void load_operand(const Operand& operand, int dtype, int64_t first, int64_t count, T* into) {
  if (operand.is_scalar) {
    std::fill_n(into, count, is_real_float(dtype) ? rounded_to(dtype, operand.scalar.value) : operand.scalar.value);
    return;
  }
  operand.view.load(first, count, into);
  if (dtype == kFloat && operand.view.dtype != kFloat) {
    for (int64_t i = 0; i < count; ++i) into[i] = float(into[i]);
  }
}

template <class T>
void apply(const aclTensor& out, T (*function)(T, T, T, T), const std::vector<Operand>& operands, int dtype) {
  std::array<std::array<T, kChunk>, 4> in{};
  for (int64_t first = 0, total = out.numel(); first < total; first += kChunk) {
    const int64_t count = std::min(kChunk, total - first);
    for (size_t k = 0; k < operands.size(); ++k) load_operand(operands[k], dtype, first, count, in[k].data());
    for (int64_t i = 0; i < count; ++i) in[0][i] = function(in[0][i], in[1][i], in[2][i], in[3][i]);
    out.store(first, count, in[0].data());
  }
}

double flushed(double value) { return std::fabs(float(value)) < 0x1p-126f ? value * 0 : value; }

// The 310P promises casts between float32 and int64 only within the range of int32.
bool casts_through_int32(int to, int from) {
  return standin::is_310p() && ((to == kFloat && from == kInt64) || (to == kInt64 && from == kFloat));
}

// Calls `visit(position in index, address in whole)` for each element of `index`.
Work indexed(const aclTensor* whole, int64_t dim, const aclTensor* index, std::function<void(int64_t, char*)> visit) {
  return [visit, whole = *whole, dim = (dim + whole->rank()) % whole->rank(), index = *index] {
    aclTensor lines = whole;
    lines.shape = index.shape;
    lines.strides[dim] = 0;
    for (int64_t i = 0, count = index.numel(); i < count; ++i) {
      const int64_t position = index.at(i);
      if (position < 0 || position >= whole.shape[dim]) std::abort();
      visit(i, lines.address(i) + position * whole.strides[dim] * item_size(whole.dtype));
    }
  };
}

bool below(Value a, Value b) { return !std::isnan(a) && (std::isnan(b) || a < b); }

}  // namespace

int promoted(const std::vector<Operand>& operands) {
  int dtype = kBool;
  const auto rank = [](int each) { return std::tuple(is_real_float(each), each != kBool, item_size(each)); };
  for (const Operand& each : operands) {
    if (!each.is_scalar && rank(each.view.dtype) > rank(dtype)) dtype = each.view.dtype;
  }
  for (const Operand& each : operands) {
    if (each.is_scalar && is_real_float(each.scalar.dtype) && !is_real_float(dtype)) dtype = kFloat;
  }
  return dtype;
}

Work map(const aclTensor* out, Function function, std::vector<Operand> operands) {
  int dtype = promoted(operands);
  // Arithmetic on 16-bit floats is done in float32, but a comparison rounds its scalar to their dtype.
  if (is_real_float(dtype) && dtype != kDouble && out->dtype != kBool) dtype = kFloat;
  for (Operand& each : operands) {
    if (!each.is_scalar) each.view = each.view.broadcast_to(out->shape);
  }
  return [=, out = *out] {
    is_real_float(dtype) ? apply(out, function.of_floats, operands, dtype)
                         : apply(out, function.of_integers, operands, dtype);
  };
}

Work divide(const aclTensor* out, Operand dividend, Operand divisor) {
  const aclScalar as_floats{0, kFloat};
  const std::vector<Operand> operands{dividend, divisor, as_floats};
  if (promoted(operands) == kDouble) return map(out, FUNCTION(a / b), operands);
  if (standin::is_a5()) {  // its operator corrects the instruction's last bit
    if (divisor.is_scalar) return map(out, FUNCTION(a * b), {dividend, aclScalar{1 / divisor.scalar.value, kFloat}});
    return map(out, FUNCTION(flushed(flushed(a) / flushed(b))), operands);
  }
  if (standin::get("harsh_division")) return map(out, FUNCTION(vector_unit::divide_harshly(a, b)), operands);
  return map(out, standin::is_a2() ? FUNCTION(vector_unit::divide(a, b)) : FUNCTION(a / b), operands);
}

Work copy(const aclTensor* to, const aclTensor* from) {
  if (casts_through_int32(to->dtype, from->dtype))
    return map(to, FUNCTION(a < INT32_MIN ? INT32_MIN : a > INT32_MAX ? INT32_MAX : a), {from});
  return [to = *to, from = from->broadcast_to(to->shape)] {
    const bool is_common = to.is_common() && from.is_common();
    std::array<Value, kChunk> values;
    for (int64_t first = 0, total = to.numel(); first < total; first += kChunk) {
      const int64_t count = std::min(kChunk, total - first);
      if (is_common) {
        from.load(first, count, values.data());
        to.store(first, count, values.data());
        continue;
      }
      for (int64_t i = first; i < first + count; ++i)
        copy_element(to.address(i), to.dtype, from.address(i), from.dtype);
    }
  };
}

Work sequence(const aclTensor* out, Value start, Value step) {
  return [=, out = *out] {
    for (int64_t i = 0, count = out.numel(); i < count; ++i) {
      std::memset(out.address(i), 0, item_size(out.dtype));
      out.set(i, step == 0 ? start : start + i * step);
    }
  };
}

Work reduction(const aclTensor* self, Ints dims, const aclTensor* out, Value (*reduce)(const Values&)) {
  return [=, self = *self, out = *out] { reduce_into(self, dims, out, reduce); };
}

Work by_line(const aclTensor* self, int64_t dim, const aclTensor* out, std::function<Values(Values)> function) {
  return [function, self = self->along(dim), out = out->along(dim)] {
    const int64_t length = self.shape.back(), kept = out.shape.back();
    for (int64_t line = 0, count = out.numel(); line * kept < count; ++line) {
      Values values(length);
      self.load(line * length, length, values.data());
      out.store(line * kept, kept, function(std::move(values)).data());
    }
  };
}

Work sorted(const aclTensor* self, int64_t dim, bool descending, bool stable, const aclTensor* values,
            const aclTensor* indices) {
  const auto order = [=, kept = indices->along(dim).shape.back()](Values line) {
    Ints places(line.size());
    std::iota(places.begin(), places.end(), 0);
    std::partial_sort(places.begin(), places.begin() + kept, places.end(), [&](int64_t a, int64_t b) {
      if (below(line[a], line[b])) return !descending;
      if (below(line[b], line[a])) return descending;
      return stable ? a < b : a > b;
    });
    return Values(places.begin(), places.begin() + kept);
  };
  return both(by_line(self, dim, indices, order), gather(self, dim, indices, values));
}

Work gather(const aclTensor* self, int64_t dim, const aclTensor* index, const aclTensor* out) {
  return indexed(self, dim, index,
                 [out = *out](int64_t i, char* from) { copy_element(out.address(i), out.dtype, from, out.dtype); });
}

Work scatter(const aclTensor* out, int64_t dim, const aclTensor* index, Operand source) {
  if (!source.is_scalar) source.view.shape = index->shape;
  return indexed(out, dim, index, [dtype = out->dtype, source](int64_t i, char* to) {
    write_value(to, dtype, source.is_scalar ? source.scalar.value : source.view.at(i));
  });
}

Work both(Work first, Work second) {
  return [=] { first(), second(); };
}

Value largest(const Values& values) { return *std::max_element(values.begin(), values.end(), below); }

Value place_of_largest(const Values& values) {
  if (standin::get("argmax_takes_last"))
    return values.rend() - 1 - std::max_element(values.rbegin(), values.rend(), below);
  return std::max_element(values.begin(), values.end(), below) - values.begin();
}

Value sum(const Values& values) { return std::accumulate(values.begin(), values.end(), Value{0}); }
Value all_true(const Values& values) { return std::count(values.begin(), values.end(), 0) == 0; }

Values running_sums(Values line) {
  std::partial_sum(line.begin(), line.end(), line.begin());
  return line;
}

Values softmax(Values line) {
  const Value top = largest(line);
  for (Value& value : line) value = std::exp(double(value - top));
  const Value total = sum(line);
  for (Value& value : line) value /= total;
  return line;
}

}  // namespace elements
