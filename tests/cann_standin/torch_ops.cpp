// The aclnn operators behind the ordinary torch ops that the package and its tests use. They check nothing.
#include <algorithm>

#include "ai_cpu.h"

using namespace elements;

namespace {

using T = const aclTensor*;
using S = const aclScalar*;
using Dims = const aclIntArray*;

// Reported of a real 310B. The launch fails, in torch_npu's worker thread.
Work except_on_310b(Work work) { return standin::is_310b() ? nullptr : work; }

Work complex(T real, T imaginary, T out) {
  return [real = *real, imaginary = *imaginary, out = *out] {
    for (int64_t i = 0, count = out.numel(); i < count; ++i) {
      out.set(i, real.at(i));
      write_value(out.address(i) + item_size(out.dtype) / 2, out.dtype, imaginary.at(i));
    }
  };
}

int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

Work clamp(T out, T self, S low, S high) {
  return map(out, FUNCTION(a < b ? b : a > c ? c : a), {self, low ? Operand(low) : self, high ? Operand(high) : self});
}

// `function(line of first, line of second)` gives each line of `out` along `dim`.
Work by_two_lines(T first, T second, int64_t dim, T out, std::function<Values(const Values&, Values)> function) {
  return [function, first = first->along(dim), second = second->along(dim), out = out->along(dim)] {
    Values ours(first.shape.back()), theirs(second.shape.back());
    for (int64_t line = 0, length = theirs.size(); line * length < second.numel(); ++line) {
      first.load(line * ours.size(), ours.size(), ours.data());
      second.load(line * length, length, theirs.data());
      out.store(line * length, length, function(ours, theirs).data());
    }
  };
}

Work search_sorted(T sorted, T self, bool right, T out) {
  return by_two_lines(sorted, self, -1, out, [right](const Values& line, Values sought) {
    for (Value& each : sought) {
      const auto is_before = [=](Value value) { return right ? value <= each : value < each; };
      each = std::partition_point(line.begin(), line.end(), is_before) - line.begin();
    }
    return sought;
  });
}

Values log_softmax(Values line) {
  const Value top = largest(line), log_total = -std::log(largest(softmax(line)));
  for (Value& value : line) value = value - top - log_total;
  return line;
}

Values log_softmax_backward(const Values& gradient, Values results) {
  const Value total = sum(gradient);
  for (size_t i = 0; i < results.size(); ++i) results[i] = gradient[i] - std::exp(results[i]) * total;
  return results;
}

Values softmax_backward(const Values& gradient, Values results) {
  Value total = 0;
  for (size_t i = 0; i < results.size(); ++i) total += gradient[i] * results[i];
  for (size_t i = 0; i < results.size(); ++i) results[i] *= gradient[i] - total;
  return results;
}

Work add_scattered(T out, int64_t dim, T index, T source) {
  return [out = out->along(dim), index = index->along(dim), source = source->along(dim)] {
    for (int64_t i = 0; i < index.numel(); ++i) {
      const int64_t place = i / index.shape.back() * out.shape.back() + index.at(i);
      out.set(place, out.at(place) + source.at(i));
    }
  };
}

Work copy_each(const aclTensorList* to, const aclTensorList* from) {
  Work work = [] {};
  for (size_t i = 0; i < to->items.size(); ++i) work = both(work, copy(to->items[i], from->items[i]));
  return work;
}

Work concatenate(const aclTensorList* list, int64_t dim, T out) {
  Work work = [] {};
  aclTensor part = *out;
  if (dim < 0) dim += part.shape.size();
  for (T item : list->items) {
    part.shape = item->shape;
    work = both(work, copy(&part, item));
    part.offset += part.shape[dim] * part.strides[dim];
  }
  return work;
}

}  // namespace

#define MARKED_OP(name, on_ai_cpu, work, ...) \
  OPERATOR(name, __VA_ARGS__) { return plan(#name, "", work, bytes, executor, on_ai_cpu); }
#define OP(name, work, ...) MARKED_OP(name, false, work, __VA_ARGS__)
// Its first argument is logged, so that a benchmark can tell how much was sorted.
#define SORTING_OP(name, on_ai_cpu, work, ...) \
  OPERATOR(name, __VA_ARGS__) { return plan(#name, self->json(), work, bytes, executor, on_ai_cpu); }

// The four forms of one op: with a tensor or a scalar, and into `out` or in place.
#define FORMS(name, tensor, scalar, make, scalar_on_ai_cpu, ...)                                                    \
  MARKED_OP(aclnn##name##tensor, ai_cpu::arithmetic({self, other}), make(out), T self, T other __VA_ARGS__, T out)  \
  MARKED_OP(aclnn##name##scalar, scalar_on_ai_cpu, make(out), T self, S other __VA_ARGS__, T out)                   \
  MARKED_OP(aclnnInplace##name##tensor, ai_cpu::arithmetic({self, other}), make(self), T self, T other __VA_ARGS__) \
  MARKED_OP(aclnnInplace##name##scalar, scalar_on_ai_cpu, make(self), T self, S other __VA_ARGS__)

#define BINARY(result) [&](T to) { return map(to, FUNCTION(result), {self, other}); }
#define SCALED(result) [&](T to) { return map(to, FUNCTION(result), {self, other, alpha}); }
#define DIVIDE [&](T to) { return divide(to, self, other); }
#define UNARY(name, result)                                          \
  OP(aclnn##name, map(out, FUNCTION(result), {self}), T self, T out) \
  OP(aclnnInplace##name, map(self, FUNCTION(result), {self}), T self)

// clang-format off
FORMS(Add, , s, SCALED(a + c * b), ai_cpu::arithmetic({self}), , S alpha)
FORMS(Sub, , s, SCALED(a - c * b), ai_cpu::arithmetic({self}), , S alpha)
FORMS(Mul, , s, BINARY(a * b), ai_cpu::arithmetic({self}))
FORMS(Div, , s, DIVIDE, ai_cpu::arithmetic({self}))
FORMS(Eq, Tensor, Scalar, BINARY(a == b), ai_cpu::comparison(self, other))
FORMS(Ne, Tensor, Scalar, BINARY(a != b), ai_cpu::arithmetic({self}))
FORMS(Lt, Tensor, Scalar, BINARY(a < b), ai_cpu::arithmetic({self}))
FORMS(Le, Tensor, Scalar, BINARY(a <= b), ai_cpu::arithmetic({self}))
FORMS(Gt, Tensor, Scalar, BINARY(a > b), ai_cpu::comparison(self, other))
FORMS(Ge, Tensor, Scalar, BINARY(a >= b), ai_cpu::comparison(self, other))
FORMS(BitwiseAnd, Tensor, Scalar, BINARY(int64_t(a) & int64_t(b)), false)
FORMS(BitwiseOr, Tensor, Scalar, BINARY(int64_t(a) | int64_t(b)), false)
FORMS(BitwiseXor, Tensor, Scalar, BINARY(int64_t(a) ^ int64_t(b)), false)
UNARY(Neg, -a)
UNARY(Log, std::log(a))
UNARY(Round, std::nearbyint(a))
UNARY(Abs, std::abs(a))
UNARY(Floor, std::floor(a))
UNARY(Frac, a - std::trunc(a))
OP(aclnnBitwiseNot, self->dtype == kBool ? map(out, FUNCTION(!a), {self}) : map(out, FUNCTION(~int64_t(a)), {self}), T self, T out)
OP(aclnnRsubs, SCALED(b - c * a)(out), T self, S other, S alpha, T out)
OP(aclnnMaximum, BINARY(a != a || a > b ? a : b)(out), T self, T other, T out)
MARKED_OP(aclnnFloorDivides, ai_cpu::floor_divide(out), BINARY(floor_divide(a, b))(out), T self, S other, T out)
MARKED_OP(aclnnFloorDivide, ai_cpu::floor_divide(out), BINARY(floor_divide(a, b))(out), T self, T other, T out)
OP(aclnnRemainderTensorScalar, BINARY(a - floor_divide(a, b) * b)(out), T self, S other, T out)
OP(aclnnClamp, clamp(out, self, low, high), T self, S low, S high, T out)
OP(aclnnClampMin, clamp(out, self, low, nullptr), T self, S low, T out)
OP(aclnnInplaceClampMax, clamp(self, self, nullptr, high), T self, S high)
OP(aclnnClampMax, clamp(out, self, nullptr, high), T self, S high, T out)
OP(aclnnComplex, complex(real, imaginary, out), T real, T imaginary, T out)
MARKED_OP(aclnnAddcmul, ai_cpu::addcmul(out), map(out, FUNCTION(a + b * c * d), {self, x, y, value}), T self, T x, T y, S value, T out)
MARKED_OP(aclnnInplaceAddcmul, ai_cpu::addcmul(self), map(self, FUNCTION(a + b * c * d), {self, x, y, value}), T self, T x, T y, S value)
MARKED_OP(aclnnSWhere, ai_cpu::where(out), except_on_310b(map(out, FUNCTION(a ? b : c), {condition, yes, no})), T condition, T yes, T no, T out)
MARKED_OP(aclnnInplaceMaskedFillScalar, ai_cpu::masked_fill(self), map(self, FUNCTION(a ? b : c), {mask, value, self}), T self, T mask, S value)

OP(aclnnInplaceCopy, copy(to, from), T to, T from)
OP(aclnnForeachCopy, copy_each(to, from), const aclTensorList* from, const aclTensorList* to)
OP(aclnnCat, concatenate(list, dim, out), const aclTensorList* list, int64_t dim, T out)
OP(aclnnCast, copy(to, from), T from, int, T to)
OP(aclnnInplaceFillScalar, sequence(self, value->value, 0), T self, S value)
OP(aclnnInplaceZero, sequence(self, 0, 0), T self)
OP(aclnnInplaceOne, sequence(self, 1, 0), T self)
OP(aclnnArange, sequence(out, start->value, step->value), S start, S, S step, T out)

OP(aclnnAmax, reduction(self, dims->values, out, largest), T self, Dims dims, bool, T out)
OP(aclnnAll, reduction(self, dims->values, out, all_true), T self, Dims dims, bool, T out)
OP(aclnnReduceSum, reduction(self, dims->values, out, sum), T self, Dims dims, bool, int, T out)
OP(aclnnArgMax, reduction(self, {dim}, out, place_of_largest), T self, int64_t dim, bool, T out)
OP(aclnnMaxDim, both(reduction(self, {dim}, values, largest), reduction(self, {dim}, indices, place_of_largest)),
   T self, int64_t dim, bool, T values, T indices)
OP(aclnnSoftmax, by_line(self, dim, out, softmax), T self, int64_t dim, T out)
OP(aclnnSoftmaxBackward, by_two_lines(gradient, results, dim, out, softmax_backward), T gradient, T results, int64_t dim, T out)
OP(aclnnLogSoftmax, by_line(self, dim, out, log_softmax), T self, int64_t dim, T out)
OP(aclnnLogSoftmaxBackward, by_two_lines(gradient, results, dim, out, log_softmax_backward), T gradient, T results, int64_t dim, T out)
MARKED_OP(aclnnSearchSorted, ai_cpu::search_sorted(), search_sorted(sorted, self, right, out), T sorted, T self, bool, bool right, T, T out)
MARKED_OP(aclnnCumsum, ai_cpu::cumsum(out), both(copy(out, self), by_line(out, dim, out, running_sums)), T self, int64_t dim, int, T out)
SORTING_OP(aclnnSort, ai_cpu::sort(self, dim), except_on_310b(sorted(self, dim, descending, stable, values, indices)),
           T self, bool stable, int64_t dim, bool descending, T values, T indices)
SORTING_OP(aclnnTopk, ai_cpu::topk(self, dim), sorted(self, dim, top, false, values, indices),
           T self, int64_t, int64_t dim, bool top, bool, T values, T indices)

MARKED_OP(aclnnGather, ai_cpu::gather(self, dim, index), except_on_310b(gather(self, dim, index, out)), T self, int64_t dim, T index, T out)
MARKED_OP(aclnnScatter, ai_cpu::scatter(self), both(copy(out, self), scatter(out, dim, index, source)), T self, int64_t dim, T index, T source, int64_t, T out)
MARKED_OP(aclnnScatterValue, ai_cpu::scatter(self), both(copy(out, self), scatter(out, dim, index, value)), T self, int64_t dim, T index, S value, int64_t, T out)
OP(aclnnScatterAdd, both(copy(out, self), add_scattered(out, dim, index, source)), T self, int64_t dim, T index, T source, T out)
MARKED_OP(aclnnInplaceScatter, ai_cpu::scatter(self), scatter(self, dim, index, source), T self, int64_t dim, T index, T source, int64_t)
MARKED_OP(aclnnInplaceScatterValue, ai_cpu::scatter(self), scatter(self, dim, index, value), T self, int64_t dim, T index, S value, int64_t)
// clang-format on
