// aclnnStack and aclnnAny, with the argument checks of CANN's source, in its order.
#include <algorithm>
#include <set>

#include "tensors.h"

namespace {

constexpr int kUndefined = -1;

bool is_wide_unsigned(int dtype) { return dtype == kUInt16 || dtype == kUInt32 || dtype == kUInt64; }
int kind(int dtype) { return is_complex(dtype) ? 3 : is_real_float(dtype) ? 2 : dtype != kBool; }

bool chip_has(int dtype) {
  if (dtype == kBFloat16) return is_a2() || is_a5();
  return (dtype >= kFloat && dtype <= kBool && dtype != 5) || is_complex(dtype);
}

int promote(int earlier, int later) {
  if (earlier == later) return earlier;
  if (is_complex(earlier) && is_wide_unsigned(later)) return later == kUInt64 ? kComplex128 : earlier;
  if (is_wide_unsigned(earlier) || is_wide_unsigned(later)) return kUndefined;
  const std::set<int> pair = {earlier, later};
  if (pair == std::set<int>{kComplex64, kDouble}) return kComplex128;
  if (pair == std::set<int>{kHalf, kBFloat16}) return kFloat;
  if (pair == std::set<int>{kInt8, kUInt8}) return kInt16;
  return std::pair(kind(earlier), item_size(earlier)) > std::pair(kind(later), item_size(later)) ? earlier : later;
}

bool fits(const Ints& shape, const aclTensor& out) {
  return shape == out.shape || (product(shape) == 1 && out.numel() == 1);
}

}  // namespace

OPERATOR(aclnnStack, const aclTensorList* list, int64_t dim, aclTensor* out) {
  if (!list || !out) return standin::fail(kInnerNullPointer, "a null argument");
  std::vector<aclTensor> inputs;
  for (const aclTensor* item : list->items) inputs.push_back(*item);
  const aclTensor first = inputs.at(0);  // the real one crashes on an empty list too
  int promoted = first.dtype;
  std::string logged;
  for (const aclTensor& input : inputs) {
    if (!chip_has(input.dtype) || !chip_has(out->dtype)) return standin::fail(kInvalid, "a dtype that this chip lacks");
    promoted = promote(promoted, input.dtype);
    if (promoted == kUndefined) return standin::fail(kInvalid, "dtypes that do not promote");
    logged += (logged.empty() ? "" : ",") + input.json();
  }
  if (kind(promoted) > kind(out->dtype)) return standin::fail(kInvalid, "no cast to out's dtype");
  if (first.rank() > 8) return standin::fail(kInvalid, "the inputs' rank");
  if (dim < -first.rank() - 1 || dim > first.rank()) return standin::fail(kInvalid, "dim");
  for (const aclTensor& input : inputs) {
    if (input.shape != first.shape) return standin::fail(kInvalid, "unequal shapes");
  }
  const int64_t axis = dim < 0 ? dim + first.rank() + 1 : dim, count = inputs.size();
  if (first.numel() != 0) {
    // These pass the checks, but the manual or the kernels rule them out.
    if (first.rank() == 8) return standin::fail(kInnerNullPointer, "a result of 9 dims");
    if (promoted == kComplex128 && count > 32) return standin::fail(kInnerNullPointer, "no concat for complex128");
    Ints shape = first.shape;
    shape.insert(shape.begin() + axis, count);
    if (!fits(shape, *out)) return standin::fail(kInvalid, "out's shape");
  }
  const auto work = [=, out = *out] {
    const int64_t inner = product(Ints(first.shape.begin() + axis, first.shape.end()));
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t i = 0, numel = first.numel(); i < numel; ++i) {
        char element[16];  // two casts, as in CANN
        copy_element(element, promoted, inputs[k].address(i), inputs[k].dtype);
        copy_element(out.address((i / inner * count + k) * inner + i % inner), out.dtype, element, promoted);
      }
    }
  };
  return plan(__func__, "[" + logged + "]," + std::to_string(dim) + "," + out->json(), work, bytes, executor);
}

OPERATOR(aclnnAny, const aclTensor* self, const aclIntArray* dims, bool keepdim, aclTensor* out) {
  if (!self || !dims || !out) return standin::fail(kNullPointer, "a null argument");
  if (!chip_has(self->dtype) || is_complex(self->dtype) || is_wide_unsigned(self->dtype))
    return standin::fail(kInvalid, "self's dtype");
  if (out->dtype != kBool && out->dtype != kUInt8) return standin::fail(kInvalid, "out's dtype");
  const int64_t rank = std::max<int64_t>(self->rank(), 1);
  std::set<int64_t> reduced;
  for (int64_t dim : dims->values) {
    if (dim < -rank || dim >= rank) return standin::fail(kInvalid, "dim");
    reduced.insert((dim + rank) % rank);
  }
  if (self->rank() > 8 || out->rank() > 8) return standin::fail(kInvalid, "rank");
  Ints shape;
  for (int64_t d = 0; d < self->rank(); ++d) {
    const bool is_reduced = reduced.empty() || reduced.count(d);
    if (keepdim || !is_reduced) shape.push_back(is_reduced ? 1 : self->shape[d]);
  }
  if (self->numel() != 0 && !fits(shape, *out)) return standin::fail(kInvalid, "out's shape");
  const auto work = [self = *self, dims = dims->values, out = *out] {
    reduce_into(self, dims, out, [](const std::vector<Value>& values) -> Value {
      return std::any_of(values.begin(), values.end(), [](Value value) { return value != 0; });
    });
  };
  const std::string arguments =
      self->json() + "," + to_json(dims->values) + "," + (keepdim ? "true," : "false,") + out->json();
  return plan(__func__, arguments, work, bytes, executor);
}
