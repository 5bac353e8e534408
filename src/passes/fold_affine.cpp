#include <algorithm>
#include <cmath>

#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

struct AffineStep {
  Opcode opcode;
  Expr x, constant;
};

// x with a constant that is a finite number, or that varies along the last axis alone.
std::optional<AffineStep> affine_step(Expr y) {
  for (Opcode opcode : {Opcode::add, Opcode::mul, Opcode::sub, Opcode::div}) {
    if (!y.is(opcode)) continue;
    const bool swap = y[0].is_constant() && (opcode == Opcode::add || opcode == Opcode::mul);
    const Expr x = y[swap ? 1 : 0], constant = y[swap ? 0 : 1];
    if (x.is_constant() || !constant.is_constant() || x.shape() != y.shape()) return {};
    const auto number = constant.number();
    const bool fits = number ? std::isfinite(*number) && *number != 0
                             : count(constant.shape()) == constant.shape().back();
    if (fits) return AffineStep{opcode, x, constant};
  }
  return {};
}

}  // namespace

// Only after a product, whose kernel applies both for nothing: elsewhere (x - mean) * k may be the
// author's way to keep digits.
Value fold_affine(Rewriter& rewriter, const Node& node) {
  constexpr size_t kLongestChain = 8;  // Keeps matching linear in the size of the graph.
  Expr x(rewriter.graph(), node);
  const auto is_mapped = [&](ValueId id) { return Expr(rewriter.graph(), id).as<Map>(); };
  if (!node.as<Map>() || std::none_of(node.inputs.begin(), node.inputs.end(), is_mapped) ||
      x.dtype() != DType::f32)
    return {};
  std::vector<AffineStep> chain;  // From the last.
  while (auto step = affine_step(x)) {
    if (chain.size() == kLongestChain || rewriter.uses(step->x.id()) != 1) return {};
    chain.push_back(*step);
    x = step->x;
  }
  const Expr product = x.is(Opcode::cast) ? x[0] : x;
  if (!product.as<Conv>() && !product.as<ConvTranspose>() && !product.as<MatMul>() &&
      !product.as<BlockMatMul>())
    return {};
  const bool canonical =
      chain.size() == 2 && chain[1].opcode == Opcode::mul && chain[0].opcode == Opcode::add;
  if (chain.size() < 2 || canonical) return {};

  rewriter.begin(node, {x.id()});
  Value scale, shift;
  for (auto step = chain.rbegin(); step != chain.rend(); ++step) {
    const Expr& constant = step->constant;
    const Value k = constant.is_value() ? rewriter[constant.id()]
                                        : literal(rewriter[x.id()], constant.number().value_or(0));
    if (step->opcode == Opcode::add) {
      shift = shift ? shift + k : k;
    } else if (step->opcode == Opcode::sub) {
      shift = shift ? shift - k : -k;
    } else {
      if (shift) shift = map(step->opcode, {shift, k});
      scale = map(step->opcode, {scale ? scale : literal(k, 1), k});
    }
  }
  const Value scaled = scale ? rewriter[x.id()] * scale : rewriter[x.id()];
  return shift ? scaled + shift : scaled;
}

}  // namespace rabbet
