// The work of the ordinary operators, which the aclnn and the legacy entry points share.
#pragma once

#include "tensors.h"

namespace elements {

using standin::Work;
using Values = std::vector<Value>;

// A tensor or a scalar.
struct Operand {
  aclTensor view{};
  aclScalar scalar{0, kBool};
  bool is_scalar = true;

  Operand() = default;
  Operand(const aclTensor* tensor) : view(*tensor), is_scalar(false) {}
  Operand(const aclScalar* scalar) : scalar(*scalar) {}
  Operand(aclScalar scalar) : scalar(scalar) {}
};

// One function of up to four operands, for floats and for integers. In double, a sum, product or quotient of floats
// rounds to float32 correctly, and a product that is added to is not rounded first: a chip may fuse the two.
struct Function {
  double (*of_floats)(double, double, double, double);
  int64_t (*of_integers)(int64_t, int64_t, int64_t, int64_t);

  template <class Generic>
  Function(Generic generic) : of_floats(generic), of_integers(generic) {}
};

#define FUNCTION(result) elements::Function([](auto a, auto b, auto c, auto d) -> decltype(a) { return result; })

// The dtype in which torch computes on these.
int promoted(const std::vector<Operand>& operands);

Work map(const aclTensor* out, Function function, std::vector<Operand> operands);
Work divide(const aclTensor* out, Operand dividend, Operand divisor);
Work copy(const aclTensor* to, const aclTensor* from);
Work sequence(const aclTensor* out, Value start, Value step);
Work reduction(const aclTensor* self, Ints dims, const aclTensor* out, Value (*reduce)(const Values&));
// Replaces each line of `self` along `dim` by what `function` makes of it, cut to the length of `out`'s lines.
Work by_line(const aclTensor* self, int64_t dim, const aclTensor* out, std::function<Values(Values)> function);
// Unless `stable`, the later of two equal elements comes first: nothing promises otherwise.
Work sorted(const aclTensor* self, int64_t dim, bool descending, bool stable, const aclTensor* values,
            const aclTensor* indices);
Work gather(const aclTensor* self, int64_t dim, const aclTensor* index, const aclTensor* out);
Work scatter(const aclTensor* out, int64_t dim, const aclTensor* index, Operand source);
Work both(Work first, Work second);

Value largest(const Values& values);
Value place_of_largest(const Values& values);
Value sum(const Values& values);
Value all_true(const Values& values);
Values running_sums(Values line);
Values softmax(Values line);

}  // namespace elements
