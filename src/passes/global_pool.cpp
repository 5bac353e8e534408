#include "passes/catalog.h"

namespace rabbet {

Value global_pool(Rewriter& rewriter, const Node& node) {
  const auto* pool = node.as<Pool>();
  if (!pool || pool->window.same != Window::Same::no) return {};
  const auto& [dtype, shape] = rewriter.graph().form(node.inputs[0]);
  if (!is_float(dtype)) return {};  // An average of integers rounds in its own way.
  const Window& window = pool->window;
  Dims axes;
  for (size_t i = 0; i < window.size.size(); ++i) {
    const Extent extent = shape[i + 1];
    if (window.size[i] != extent || window.reach(i) != extent) return {};
    if (window.before[i] || window.after[i]) return {};
    axes.push_back(static_cast<int64_t>(i) + 1);
  }
  rewriter.begin(node);
  const auto kind = pool->kind == Pool::Kind::max ? Reduce::Kind::max : Reduce::Kind::mean;
  return reduce(kind, rewriter[node.inputs[0]], axes);
}

}  // namespace rabbet
