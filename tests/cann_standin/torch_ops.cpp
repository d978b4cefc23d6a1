// The operators behind the ordinary torch ops that the package and its tests use. They check nothing.
#include <algorithm>
#include <numeric>

#include "tensors.h"

namespace {

using T = const aclTensor*;
using S = const aclScalar*;
using Values = std::vector<Value>;

// A tensor or a scalar, as an operand of an elementwise op.
struct Operand {
  aclTensor view{};
  Value constant = 0;
  bool is_scalar = false;

  Operand(T tensor, T out) : view(tensor->broadcast_to(out->shape)) {}
  Operand(S scalar, T) : constant(scalar->value), is_scalar(true) {}
  Value at(int64_t i) const { return is_scalar ? constant : view.at(i); }
};

// Integers wrap around. Beside floats, a scalar is a float32.
template <class Other, class Function>
standin::Work arithmetic(T self, Other other, T out, Function function) {
  return [function, a = Operand(self, out), b = Operand(other, out), out = *out] {
    for (int64_t i = 0, count = out.numel(); i < count; ++i) {
      if (is_real_float(out.dtype)) {
        out.set(i, function(a.at(i), b.is_scalar ? rounded_to(kFloat, b.at(i)) : b.at(i)));
      } else {
        out.set(i, int64_t(function(uint64_t(int64_t(a.at(i))), uint64_t(int64_t(b.at(i))))));
      }
    }
  };
}

template <class Other, class Function>
standin::Work elementwise(T self, Other other, T out, Function function) {
  return [function, a = Operand(self, out), b = Operand(other, out), out = *out] {
    const bool round = b.is_scalar && is_real_float(a.view.dtype);
    for (int64_t i = 0, count = out.numel(); i < count; ++i)
      out.set(i, function(a.at(i), round ? rounded_to(a.view.dtype, b.at(i)) : b.at(i)));
  };
}

standin::Work copy(T to, T from) {
  return [to = *to, from = from->broadcast_to(to->shape)] {
    for (int64_t i = 0, count = to.numel(); i < count; ++i)
      copy_element(to.address(i), to.dtype, from.address(i), from.dtype);
  };
}

standin::Work sequence(T out, Value start, Value step) {
  return [=, out = *out] {
    for (int64_t i = 0, count = out.numel(); i < count; ++i) {
      std::memset(out.address(i), 0, item_size(out.dtype));
      out.set(i, step == 0 ? start : start + i * step);
    }
  };
}

standin::Work reduction(T self, Ints dims, T out, Value (*reduce)(const Values&)) {
  return [=, self = *self, out = *out] { reduce_into(self, dims, out, reduce); };
}

// Replaces each line of `self` along `dim` by what `function` makes of it, cut to the length of `out`'s lines.
standin::Work by_line(T self, int64_t dim, T out, std::function<Values(Values)> function) {
  return [function, self = self->along(dim), out = out->along(dim)] {
    const int64_t length = self.shape.back(), kept = out.shape.back();
    for (int64_t line = 0, count = out.numel(); line * kept < count; ++line) {
      Values values(length);
      for (int64_t i = 0; i < length; ++i) values[i] = self.at(line * length + i);
      values = function(values);
      for (int64_t i = 0; i < kept; ++i) out.set(line * kept + i, values[i]);
    }
  };
}

standin::Work both(standin::Work first, standin::Work second) {
  return [=] { first(), second(); };
}

// Calls `visit(position in index, position in whole)` for each element of `index`.
standin::Work indexed(T whole, int64_t dim, T index, std::function<void(int64_t, char*)> visit) {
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

template <class Source>
standin::Work scatter(T out, int64_t dim, T index, Source source) {
  return indexed(out, dim, index, [dtype = out->dtype, source = Operand(source, index)](int64_t i, char* to) {
    write_value(to, dtype, source.at(i));
  });
}

bool below(Value a, Value b) { return !std::isnan(a) && (std::isnan(b) || a < b); }

standin::Work sorted(T self, int64_t dim, bool descending, T values, T indices) {
  const auto order = [descending](Values line) {
    Values positions(line.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::stable_sort(positions.begin(), positions.end(), [&](size_t a, size_t b) {
      return descending ? below(line[b], line[a]) : below(line[a], line[b]);
    });
    return positions;
  };
  return both(by_line(self, dim, indices, order),
              indexed(self, dim, indices, [values = *values](int64_t i, char* from) {
                copy_element(values.address(i), values.dtype, from, values.dtype);
              }));
}

Value largest(const Values& values) { return *std::max_element(values.begin(), values.end(), below); }
Value first_largest(const Values& values) {
  return std::max_element(values.begin(), values.end(), below) - values.begin();
}
Value all_true(const Values& values) { return std::count(values.begin(), values.end(), 0) == 0; }

Values running_sums(Values line) {
  std::partial_sum(line.begin(), line.end(), line.begin());
  return line;
}

Values softmax(Values line) {
  const Value top = largest(line);
  for (Value& value : line) value = std::exp(value - top);
  const Value total = std::accumulate(line.begin(), line.end(), Value{0});
  for (Value& value : line) value /= total;
  return line;
}

standin::Work where(T condition, T yes, T no, T out) {
  return [condition = Operand(condition, out), yes = Operand(yes, out), no = Operand(no, out), out = *out] {
    for (int64_t i = 0, count = out.numel(); i < count; ++i) out.set(i, condition.at(i) ? yes.at(i) : no.at(i));
  };
}

standin::Work complex(T real, T imaginary, T out) {
  return [real = *real, imaginary = *imaginary, out = *out] {
    for (int64_t i = 0, count = out.numel(); i < count; ++i) {
      out.set(i, real.at(i));
      write_value(out.address(i) + item_size(out.dtype) / 2, out.dtype, imaginary.at(i));
    }
  };
}

}  // namespace

#define OP(name, work, ...) \
  OPERATOR(name, __VA_ARGS__) { return plan(#name, "", work, bytes, executor); }

// The four forms of one op: with a tensor or a scalar, and into `out` or in place.
#define FORMS(name, tensor, scalar, apply, function, ...)                                         \
  OP(aclnn##name##tensor, apply(self, other, out, function), T self, T other __VA_ARGS__, T out)  \
  OP(aclnn##name##scalar, apply(self, other, out, function), T self, S other __VA_ARGS__, T out)  \
  OP(aclnnInplace##name##tensor, apply(self, other, self, function), T self, T other __VA_ARGS__) \
  OP(aclnnInplace##name##scalar, apply(self, other, self, function), T self, S other __VA_ARGS__)

#define SCALED(sign) [alpha = int64_t(alpha->value)](auto a, auto b) { return a sign alpha * b; }
#define BITWISE(sign) [](int64_t a, int64_t b) { return a sign b; }

// clang-format off
FORMS(Add, , s, arithmetic, SCALED(+), , S alpha)
FORMS(Sub, , s, arithmetic, SCALED(-), , S alpha)
FORMS(Mul, , s, arithmetic, std::multiplies<>())
FORMS(Div, , s, arithmetic, std::divides<>())
FORMS(Eq, Tensor, Scalar, elementwise, std::equal_to<>())
FORMS(Ne, Tensor, Scalar, elementwise, std::not_equal_to<>())
FORMS(Lt, Tensor, Scalar, elementwise, std::less<>())
FORMS(Le, Tensor, Scalar, elementwise, std::less_equal<>())
FORMS(Gt, Tensor, Scalar, elementwise, std::greater<>())
FORMS(Ge, Tensor, Scalar, elementwise, std::greater_equal<>())
FORMS(BitwiseAnd, Tensor, Scalar, elementwise, BITWISE(&))
FORMS(BitwiseOr, Tensor, Scalar, elementwise, BITWISE(|))
FORMS(BitwiseXor, Tensor, Scalar, elementwise, BITWISE(^))
OP(aclnnRsubs, arithmetic(self, other, out, [](auto a, auto b) { return b - a; }), T self, S other, S, T out)
OP(aclnnNeg, elementwise(self, self, out, [](Value a, Value) { return -a; }), T self, T out)
OP(aclnnComplex, complex(real, imaginary, out), T real, T imaginary, T out)
OP(aclnnLog, elementwise(self, self, out, [](Value a, Value) { return std::log(a); }), T self, T out)
OP(aclnnSWhere, where(condition, yes, no, out), T condition, T yes, T no, T out)

OP(aclnnInplaceCopy, copy(to, from), T to, T from)
OP(aclnnCast, copy(to, from), T from, int, T to)
OP(aclnnInplaceFillScalar, sequence(self, value->value, 0), T self, S value)
OP(aclnnInplaceZero, sequence(self, 0, 0), T self)
OP(aclnnInplaceOne, sequence(self, 1, 0), T self)
OP(aclnnArange, sequence(out, start->value, step->value), S start, S, S step, T out)

OP(aclnnAmax, reduction(self, dims->values, out, largest), T self, const aclIntArray* dims, bool, T out)
OP(aclnnAll, reduction(self, dims->values, out, all_true), T self, const aclIntArray* dims, bool, T out)
OP(aclnnArgMax, reduction(self, {dim}, out, first_largest), T self, int64_t dim, bool, T out)
OP(aclnnCumsum, by_line(self, dim, out, running_sums), T self, int64_t dim, int, T out)
OP(aclnnSoftmax, by_line(self, dim, out, softmax), T self, int64_t dim, T out)
OP(aclnnSort, sorted(self, dim, descending, values, indices), T self, bool, int64_t dim, bool descending, T values, T indices)
OP(aclnnTopk, sorted(self, dim, top, values, indices), T self, int64_t, int64_t dim, bool top, bool, T values, T indices)

OP(aclnnGather, indexed(self, dim, index, [out = *out](int64_t i, char* from) { copy_element(out.address(i), out.dtype, from, out.dtype); }),
   T self, int64_t dim, T index, T out)
OP(aclnnScatter, both(copy(out, self), scatter(out, dim, index, source)), T self, int64_t dim, T index, T source, int64_t, T out)
OP(aclnnScatterValue, both(copy(out, self), scatter(out, dim, index, value)), T self, int64_t dim, T index, S value, int64_t, T out)
OP(aclnnInplaceScatter, scatter(self, dim, index, source), T self, int64_t dim, T index, T source, int64_t)
OP(aclnnInplaceScatterValue, scatter(self, dim, index, value), T self, int64_t dim, T index, S value, int64_t)
// clang-format on
