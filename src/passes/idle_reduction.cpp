#include <algorithm>

#include "passes/catalog.h"

namespace rabbet {

Value idle_reduction(Rewriter& rewriter, const Node& node) {
  const auto* op = node.as<Reduce>();
  if (!op) return {};
  const ValueId x = node.inputs[0];
  const auto is_unit = [&](int64_t axis) { return always_equal(rewriter.graph().dim(x, axis), 1); };
  if (!std::ranges::all_of(op->axes, is_unit)) return {};
  rewriter.begin(node);
  const bool finds = op->kind == Reduce::Kind::argmax || op->kind == Reduce::Kind::argmin;
  // Not a constant, since nothing would fold the nodes that read it.
  return finds ? cast(rewriter[x], DType::i64) * 0 : rewriter[x];
}

}  // namespace rabbet
