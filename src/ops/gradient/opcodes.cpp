// The derivative of each opcode.
#include <numbers>
#include <utility>

#include "base/error.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/gradient/rules.h"

namespace rabbet {
namespace {

// At a tie a constant counts, so that Relu's slope at 0 is 0. Two others share, as in PyTorch.
Value through_extreme(Opcode opcode, Value x, Value other, Value y, Value dy) {
  const Value wins = opcode == Opcode::max ? other < y : y < other;
  return where(wins, dy, other.constant() ? Term(0) : Term(where(equal(x, other), dy / 2, 0)));
}

// `dy` times the derivative of y = opcode(args) by argument i. Each reads either x or y where that
// will do, since what it reads is kept.
Value through_opcode(Opcode opcode, std::span<const Value> args, size_t i, Value y, Value dy) {
  const Value x = args[i];
  switch (opcode) {
    case Opcode::add:
      return dy;
    case Opcode::sub:
      return i == 0 ? dy : -dy;
    case Opcode::neg:
      return -dy;
    case Opcode::mul:
      return dy * args[1 - i];
    case Opcode::div:
      return i == 0 ? dy / args[1] : -dy * y / x;
    case Opcode::rem:
    case Opcode::mod:  // y = a - q b, for a whole q
      return i == 0 ? dy : dy * map(Opcode::round, (y - args[0]) / x);
    case Opcode::atan2:
      return dy * (i == 0 ? args[1] : -args[0]) / (args[0] * args[0] + args[1] * args[1]);
    case Opcode::pow:
      // 0^b and a^0 are flat.
      return where(equal(args[1 - i], 0), 0,
                   dy * (i == 0 ? args[1] * map(Opcode::pow, {x, args[1] - 1}) : y * log(args[0])));
    case Opcode::cast:
      return cast(dy, working_type(x.dtype()));
    case Opcode::select:
      return i == 1 ? where(args[0], dy, 0) : where(args[0], 0, dy);
    case Opcode::min:
    case Opcode::max:
      return through_extreme(opcode, x, args[1 - i], y, dy);
    case Opcode::clamp:  // At a tie the later argument counts.
      if (i == 0) return where((args[1] < y) & (y < args[2]), dy, 0);
      return where(i == 1 ? equal(x, y) & (y < args[2]) : equal(x, y), dy, 0);
    case Opcode::abs:
      return dy * map(Opcode::sign, x);
    case Opcode::sqrt:
      return dy / (y * 2);
    case Opcode::rsqrt:
      return dy * y / (x * -2);
    case Opcode::exp:
      return dy * y;
    case Opcode::log:
      return dy / x;
    case Opcode::sin:
      return dy * map(Opcode::cos, x);
    case Opcode::cos:
      return -dy * map(Opcode::sin, x);
    case Opcode::tanh:
      return dy * (1 - y * y);
    case Opcode::erf:
      return dy * exp(-x * x) * (2 * std::numbers::inv_sqrtpi);
    case Opcode::sigmoid:
      return dy * y * (1 - y);
    case Opcode::softplus:
      return dy * sigmoid(x);
    case Opcode::silu:
      return dy * sigmoid(x) * (x * (1 - sigmoid(x)) + 1);
    case Opcode::hard_swish:
      return where(x <= -3, 0, where(x < 3, dy * (x / 3 + 0.5), dy));
    case Opcode::gelu:
      return dy * ((map(Opcode::erf, x / std::numbers::sqrt2) + 1) / 2 +
                   x * exp(x * x / -2) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2));
    case Opcode::gelu_tanh: {  // y = x sigmoid(k (x + c x^3))
      constexpr double kK = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kC = 0.044715;
      const Value gate = sigmoid((x + x * x * x * kC) * kK);
      return dy * gate * (x * (1 - gate) * (x * x * (3 * kC) + 1) * kK + 1);
    }
    case Opcode::tan:
      return dy * (1 + y * y);
    case Opcode::atan:
      return dy / (1 + x * x);
    case Opcode::asin:
      return dy / sqrt((1 - x) * (1 + x));
    case Opcode::acos:
      return -dy / sqrt((1 - x) * (1 + x));
    case Opcode::sinh:
      return dy * map(Opcode::cosh, x);
    case Opcode::cosh:
      return dy * map(Opcode::sinh, x);
    case Opcode::asinh:
      return dy / sqrt(x * x + 1);
    case Opcode::acosh:
      return dy / sqrt((x - 1) * (x + 1));
    case Opcode::atanh:
      return dy / ((1 - x) * (1 + x));
    default:
      refuse("the gradient of {} is not supported", info(opcode).name);
  }
}

}  // namespace

Value summed_to(Value dx, Value x) {
  Dims axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (dx.dim(axis) != x.dim(axis)) axes.push_back(axis);
  }
  return sum(dx, axes);
}

Value through(const Map& op, const Derivative& d) {
  const Instruction& last = op.program.code[op.program.results[0]];
  std::vector<Value> args;
  for (int i = 0; i < info(last.opcode).arity; ++i) {
    const Instruction& arg = op.program.code[last.args[i]];
    if (!is_leaf(arg.opcode)) refuse("the gradient of a fused formula is not supported");
    const Value value = arg.opcode == Opcode::input
                            ? d.in[arg.args[0]]
                            : full(d.dy.builder(), arg.dtype, {}, real(arg.value, arg.dtype));
    args.push_back(is_float(arg.dtype) ? widened(value) : value);
  }
  Value dx;
  for (size_t i = 0; i < args.size(); ++i) {
    const Instruction& arg = op.program.code[last.args[i]];
    if (arg.opcode == Opcode::input && std::cmp_equal(arg.args[0], d.operand))
      dx = plus(through_opcode(last.opcode, args, i, widened(d.out[0]), d.dy), dx);
  }
  return summed_to(dx, d.x());
}

}  // namespace rabbet
