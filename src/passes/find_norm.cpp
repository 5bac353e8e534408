#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

const Reduce* as_mean(Expr x) {
  const auto* op = x.as<Reduce>();
  return op && op->kind == Reduce::Kind::mean ? op : nullptr;
}

Expr base_of_power(Expr y, double exponent) {
  return y.is(Opcode::pow) && y[1].number() == exponent ? y[0] : Expr();
}
Expr base_of_square(Expr y) {
  return y.is(Opcode::mul) && y[0] == y[1] ? y[0] : base_of_power(y, 2);
}
Expr radicand(Expr y) { return y.is(Opcode::sqrt) ? y[0] : base_of_power(y, 0.5); }
Expr inverse_radicand(Expr y) {
  if (y.is(Opcode::div) && y[0].number() == 1) return radicand(y[1]);
  return y.is(Opcode::rsqrt) ? y[0] : base_of_power(y, -0.5);
}

// What a normalisation divides by, and the constant that it may multiply by in the same step.
struct Spread {
  Expr deviation;  // x - mean, or x
  Expr x, mean, gain;
  Norm op;
};

// mean(deviation^2) + epsilon
std::optional<Spread> variance(Expr sum) {
  const auto [mean_square, epsilon] = with_number(sum, Opcode::add);
  const Reduce* outer = as_mean(mean_square);
  if (!outer) return {};
  const Expr deviation = base_of_square(mean_square[0]);
  if (!deviation.is_value()) return {};
  const Reduce* inner = deviation.is(Opcode::sub) ? as_mean(deviation[1]) : nullptr;
  if (inner && inner->axes == outer->axes && deviation[1][0] == deviation[0]) {
    return Spread{deviation, deviation[0], deviation[1], {}, {outer->axes, epsilon, true}};
  }
  return Spread{deviation, deviation, {}, {}, {outer->axes, epsilon, false}};
}

// 1 / sqrt(variance), perhaps times a constant.
std::optional<Spread> factor(Expr y) {
  if (auto spread = variance(inverse_radicand(y))) return spread;
  for (size_t side = 0; side < 2 && y.is(Opcode::mul); ++side) {
    auto spread = variance(inverse_radicand(y[side]));
    if (!spread || !y[1 - side].is_constant()) continue;
    spread->gain = y[1 - side];
    return spread;
  }
  return {};
}

// The other factor of a product.
Expr cofactor(Expr product, Expr known) {
  if (!product.is(Opcode::mul)) return {};
  return product[0] == known ? product[1] : product[1] == known ? product[0] : Expr();
}

Value build(Rewriter& rewriter, const Node& node, const Spread& spread, Expr shift = {}) {
  rewriter.begin(node, {spread.x.id()});
  Value y = emit(spread.op, {rewriter[spread.x.id()]});
  if (spread.gain) y = y * spread.gain.term(rewriter);
  return shift ? y + shift.term(rewriter) : y;
}

// TensorFlow's form: x * k + (shift - mean * k).
Value find_distributed(Rewriter& rewriter, const Node& node, Expr product, Expr rest) {
  if (!product.is(Opcode::mul) || !rest.is(Opcode::sub) || !rest[0].is_constant()) return {};
  for (size_t side = 0; side < 2; ++side) {
    const auto spread = factor(product[side]);
    if (spread && spread->mean && spread->x == product[1 - side] &&
        cofactor(rest[1], product[side]) == spread->mean) {
      return build(rewriter, node, *spread, rest[0]);
    }
  }
  return {};
}

}  // namespace

Value find_norm(Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node);
  if (!node.as<Map>() || !is_float(y.dtype())) return {};
  if (y.is(Opcode::div)) {
    const auto spread = variance(radicand(y[1]));
    return spread && spread->deviation == y[0] ? build(rewriter, node, *spread) : Value();
  }
  if (y.is(Opcode::add)) return find_distributed(rewriter, node, y[0], y[1]);
  for (size_t side = 0; side < 2 && y.is(Opcode::mul); ++side) {
    const auto spread = factor(y[side]);
    if (spread && spread->deviation == y[1 - side]) return build(rewriter, node, *spread);
  }
  return {};
}

}  // namespace rabbet
