#include "passes/expr.h"
#include "passes/rewrites.h"

namespace rabbet {

Value fold_pad(Rewriter& rewriter, const Node& node) {
  const auto* conv = node.as<Conv>();
  const auto* pool = node.as<Pool>();
  if (!(conv && node.inputs.size() == 2) && !(pool && pool->kind == Pool::Kind::average)) return {};
  const Expr padded(rewriter.graph(), node.inputs[0]);
  const auto* pad = padded.as<Pad>();
  if (!pad || real(pad->fill, padded.dtype()) != 0) return {};
  if (pad->before[0] || pad->after[0] || pad->before.back() || pad->after.back()) return {};
  if (rewriter.graph().type(padded[0].id()).size() == 0) return {};

  Window window = conv ? conv->window : pool->window;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    // A Pool counts all of its padding or none, and `ceil` drops a window that starts in it.
    const bool has_own = window.before[axis] || window.after[axis];
    if (pool && (pool->ceil || (has_own && !pool->count_padding))) return {};
    window.before[axis] += pad->before[axis + 1];
    window.after[axis] += pad->after[axis + 1];
  }
  const ValueId x = padded[0].id(), w = conv ? node.inputs[1] : x;
  rewriter.begin(node, {x, w});
  if (conv) return emit(Conv{window, conv->groups}, {rewriter[x], rewriter[w]});
  return emit(Pool{pool->kind, window, true}, {rewriter[x]});
}

}  // namespace rabbet
