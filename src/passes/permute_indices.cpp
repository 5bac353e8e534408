#include <algorithm>

#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {

// A Gather of single elements reads them in any order at one price, and layers share their indices.
Value permute_indices(Rewriter& rewriter, const Node& node) {
  const View* view = node.as<View>();
  if (view == nullptr) return {};
  const Expr picked = Expr(rewriter.graph(), node)[0];
  const Gather* op = picked.as<Gather>();
  if (op == nullptr || op->axis + 1 != std::ssize(picked[0].shape()) ||
      rewriter.uses(picked.id()) != 1 || !view->permutes(picked.shape()) ||
      !std::ranges::equal(std::span(view->axes).first(op->axis), iota(op->axis))) {
    return {};
  }
  Dims order(view->axes.begin() + op->axis, view->axes.end());
  for (int64_t& axis : order) axis -= op->axis;
  rewriter.begin(node, {picked[0].id(), picked[1].id()});
  return emit(*op, {rewriter[picked[0].id()], transpose(rewriter[picked[1].id()], order)});
}

}  // namespace rabbet
