#include "ir/windows.h"
#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {

Value scale_channels(Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node);
  const auto* op = node.as<Conv>();
  if (!op || op->groups == 1 || !is_float(y.dtype()) || op->window.same != Window::Same::no ||
      !is_pointwise(op->window))
    return {};
  // A quantized one has its integer kernel.
  if (count(y[1].shape()) != op->groups || y[0].as<Dequantize>()) return {};
  rewriter.begin(node);
  return rewriter[y[0].id()] * reshape(rewriter[y[1].id()], {op->groups});
}

}  // namespace rabbet
