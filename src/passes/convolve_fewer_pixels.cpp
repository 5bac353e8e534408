// A pointwise Conv mixes channels, and an average Pool or a Resize mixes pixels. Both are linear,
// so their order is free.
#include <algorithm>

#include "ir/windows.h"
#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

// A Resize may get so many times the channels, since it costs far less than the Conv.
constexpr int64_t kMostWidening = 2;

bool is_pointwise_conv(Expr y) {
  const auto* op = y.as<Conv>();
  return op != nullptr && op->groups == 1 && y.dtype() == DType::f32 && y[1].is_constant() &&
         op->window.same == Window::Same::no && is_pointwise(op->window);
}

Value pool_first(Rewriter& rewriter, const Node& node) {
  const Pool& op = *node.as<Pool>();
  if (op.kind != Pool::Kind::average || is_all(op.window.strides, 1) ||
      op.window.same != Window::Same::no || !is_unpadded(op.window) || op.ceil)
    return {};
  Expr product = Expr(rewriter.graph(), node)[0], bias;
  if (rewriter.uses(product.id()) != 1) return {};
  if (product.is(Opcode::add) && product[1].is_value() && product[1].is_constant()) {
    bias = product[1];
    product = product[0];
  }
  if (!is_pointwise_conv(product) || rewriter.uses(product.id()) != 1) return {};
  if (bias && !(always_equal(count(bias.shape()), product.shape().back()) &&
                always_equal(bias.shape().back(), product.shape().back())))
    return {};
  rewriter.begin(node, {product[0].id()});
  const Value y = conv(pool(rewriter[product[0].id()], op), rewriter[product[1].id()], {});
  return bias ? y + rewriter[bias.id()] : y;
}

Value resize_last(Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node), resized = y[0];
  const auto* op = resized.as<Resize>();
  if (op == nullptr || rewriter.uses(resized.id()) != 1 || !is_pointwise_conv(y)) return {};
  const Extents &small = resized[0].shape(), &large = resized.shape();
  if (std::ranges::count(op->axes, std::ssize(small) - 1) > 0 ||
      count(large).typical() <= count(small).typical() ||
      y.shape().back().typical() > kMostWidening * small.back().typical())
    return {};
  ValueIds leaves = resized.node()->inputs;
  rewriter.begin(node, leaves);
  ValueList operands = rewriter.operands(*resized.node());
  operands[0] = conv(operands[0], rewriter[y[1].id()], {});
  return rewriter.builder().add(*op, operands)[0];
}

}  // namespace

Value convolve_fewer_pixels(Rewriter& rewriter, const Node& node) {
  if (node.as<Pool>()) return pool_first(rewriter, node);
  return node.as<Conv>() ? resize_last(rewriter, node) : Value();
}

}  // namespace rabbet
