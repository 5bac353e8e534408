// The gradients of primitives that work along axes.
#include "ops/arithmetic.h"
#include "ops/gradient/rules.h"

namespace rabbet {

Value through(const Reduce& op, const Derivative& d) {
  using Kind = Reduce::Kind;
  const Value x = widened(d.x());
  if (op.kind == Kind::sum) return broadcast_to(d.dy, x.shape());
  if (op.kind == Kind::mean) return broadcast_to(d.dy / (x.size() / d.dy.size()), x.shape());
  if (op.kind == Kind::product) {
    // The product of the others, which is 0 if any of them is.
    const Value is_zero = cast(equal(x, 0), x.dtype()), nonzero = where(equal(x, 0), 1, x);
    return where(equal(sum(is_zero, op.axes), is_zero),
                 d.dy * reduce(Kind::product, nonzero, op.axes) / nonzero, 0);
  }
  // Equal extremes share.
  const Value taken = cast(equal(d.x(), d.out[0]), x.dtype());
  return taken * (d.dy / sum(taken, op.axes));
}

Value through(const Prefix& op, const Derivative& d) {
  const auto sums_back = [&](Value x) {
    return emit(Prefix{op.axis, false, op.exclusive, !op.reverse}, {x});
  };
  if (!op.product) return sums_back(d.dy);
  // Nothing after the first zero matters, and that one's products are those with 1 in its place.
  const Value x = widened(d.x()), is_zero = equal(x, 0);
  const Value zeros_before =
      emit(Prefix{op.axis, false, true, op.reverse}, {cast(is_zero, x.dtype())});
  const Value is_first = is_zero & equal(zeros_before, 0);
  const Value without = emit(op, {where(is_first, 1, x)});
  return where(is_first, sums_back(d.dy * without),
               where(zeros_before > 0, 0, sums_back(d.dy * widened(d.out[0])) / x));
}

Value through(const Softmax& op, const Derivative& d) {
  const Value y = widened(d.out[0]);
  if (op.log) return d.dy - exp(y) * sum(d.dy, {op.axis});
  return y * (d.dy - sum(d.dy * y, {op.axis}));
}

Value inverse_deviation(const Norm& op, Value x) {
  x = widened(x);
  if (op.center) x = x - mean(x, op.axes);
  return map(Opcode::rsqrt, mean(x * x, op.axes) + op.epsilon);
}

Value through(const Norm& op, const Derivative& d) {
  const Value y = widened(d.out[0]);
  const Value along_y = mean(d.dy * y, op.axes);
  const Value centred = op.center ? d.dy - mean(d.dy, op.axes) : d.dy;
  return (centred - y * along_y) * inverse_deviation(op, d.x());
}

}  // namespace rabbet
