#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {

Value fold_pad(Rewriter& rewriter, const Node& node) {
  const auto* conv = node.as<Conv>();
  const auto* pool = node.as<Pool>();
  if (!conv && !(pool && pool->kind == Pool::Kind::average)) return {};
  // A graph's input is padded before it is transposed.
  const Expr y(rewriter.graph(), node);
  const auto* view = y[0].as<View>();
  const Expr padded = view ? y[0][0] : y[0];
  const auto* pad = padded.as<Pad>();
  if (!pad || (view && !view->permutes(padded.shape())) || count(padded[0].shape()) == 0) return {};
  const auto zero = node.inputs.size() == 4 ? y[2].number() : 0;
  if (real(pad->fill, padded.dtype()) != zero) return {};
  const Dims order = view ? view->axes : iota(std::ssize(padded.shape()));
  const Extents before = permuted(pad->before, order), after = permuted(pad->after, order);
  // A window's padding is pinned.
  if (before.varies() || after.varies()) return {};
  if (before[0] != 0 || after[0] != 0 || before.back() != 0 || after.back() != 0) return {};

  Window window = conv ? conv->window : pool->window;
  if (window.same != Window::Same::no) return {};
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    // A Pool counts all of its padding or none, and `ceil` drops a window that starts in it.
    const bool has_own = window.before[axis] || window.after[axis];
    if (pool && (pool->ceil || (has_own && !pool->count_padding))) return {};
    window.before[axis] += before[axis + 1];
    window.after[axis] += after[axis + 1];
  }
  ValueIds leaves = node.inputs;
  leaves[0] = padded[0].id();
  rewriter.begin(node, leaves);
  ValueList operands = rewriter.operands(node);
  operands[0] = transpose(rewriter[leaves[0]], order);
  const Op op = conv ? Op(Conv{window, conv->groups}) : Op(Pool{pool->kind, window, true});
  return rewriter.builder().add(op, operands)[0];
}

}  // namespace rabbet
