#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {

// The scale's gradient then comes from the filters', and needs no result from before the scale.
Value scale_filters(Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node);
  const auto is_per_channel = [&](Expr x) {
    return x.is_value() && count(x.shape()) == y.shape().back() &&
           x.shape().back() == y.shape().back();
  };
  const auto is_own = [&](Expr x) { return x.is_value() && rewriter.uses(x.id()) == 1; };
  if (!y.is(Opcode::mul) || !is_own(y[0]) || y[0].shape().empty() || !is_per_channel(y[1]))
    return {};
  const bool has_bias = y[0].is(Opcode::add) && is_per_channel(y[0][1]);
  const Expr product = has_bias ? y[0][0] : y[0];
  if (!is_own(product) || !product.as<Conv>() || product[1].is_constant() ||
      product.shape() != y.shape() || count(product[1].shape()) > count(y.shape()))
    return {};
  ValueIds leaves{product[0].id(), product[1].id(), y[1].id()};
  if (has_bias) leaves.push_back(y[0][1].id());
  rewriter.begin(node, leaves);
  const Value scale = rewriter[y[1].id()];
  const Value filters = rewriter[product[1].id()] * along(scale, 0, scale.rank());
  const Value result = emit(product.node()->op, {rewriter[product[0].id()], filters});
  return has_bias ? result + rewriter[y[0][1].id()] * scale : result;
}

}  // namespace rabbet
