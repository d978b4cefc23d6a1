// Which launches an A2, an A3 or a 950 gives to its AI CPU, a slow scalar processor, by each operator's op_api source.
// Older chips give it far more, and are not marked.
#pragma once

#include "elements.h"

namespace ai_cpu {

using standin::is_a2;
using standin::is_a5;

inline bool is_narrow_float(int dtype) { return is_real_float(dtype) && dtype != kDouble; }

inline bool arithmetic(const std::vector<elements::Operand>& operands) {
  return (is_a2() || is_a5()) && elements::promoted(operands) == kDouble;
}

// >, >= and == compare in float64 with a scalar that their tensor's dtype changes, and they take any infinity for one.
inline bool comparison(const aclTensor* self, const aclScalar* other) {
  const bool is_changed = !(std::fabs(rounded_to(self->dtype, other->value) - other->value) <= 0x1p-23);
  return is_a2() && is_real_float(self->dtype) && other->dtype == kDouble && is_changed;
}

inline bool floor_divide(const aclTensor* out) { return is_a2() && item_size(out->dtype) > 4; }
inline bool search_sorted() { return is_a2() || is_a5(); }

inline bool cumsum(const aclTensor* out) { return is_a2() && !is_narrow_float(out->dtype) && out->dtype != kInt32; }

inline bool sort(const aclTensor* self, int64_t dim) {
  return is_a2() && (!is_narrow_float(self->dtype) || self->along(dim).shape.back() == 1);
}

inline bool topk(const aclTensor* self, int64_t dim) {
  const bool is_router = self->along(dim).shape.back() < 22 && self->numel() > 65'000 && self->numel() < 25'000'000;
  return is_a5() ? self->dtype == kInt64 && is_router : is_a2() && !is_narrow_float(self->dtype);
}

// Of any dtype, where a line does not fit a core's buffer.
inline bool gather(const aclTensor* self, int64_t dim, const aclTensor* index) {
  const int64_t size = item_size(self->dtype);
  const int64_t line = self->along(dim).shape.back() * size + index->along(dim).shape.back() * (size + 8);
  const bool is_large = line >= 190 * 1024 && self->numel() * size > 3000 * 1024 && index->numel() > 2000;
  return is_a2() && (is_large || self->dtype == kBool || self->dtype == kDouble);
}

inline bool scatter(const aclTensor* self) { return is_a2() && (self->dtype == kBool || item_size(self->dtype) > 4); }
inline bool masked_fill(const aclTensor* self) { return is_a2() && item_size(self->dtype) > 4; }
inline bool where(const aclTensor* out) {
  return (is_a2() || is_a5()) && (out->dtype == kBool || out->dtype == kDouble);
}
inline bool addcmul(const aclTensor* out) { return is_a2() && item_size(out->dtype) > 4; }

}  // namespace ai_cpu
