#include "backend/gpu/split_reductions.h"

#include "passes/rewriter.h"

namespace rabbet::gpu {
namespace {

// With more rows, or shorter ones, a second launch gains nothing.
constexpr int64_t kFewRows = 16, kLongRow = 1 << 16;
constexpr int64_t kLeastPart = 128;  // Elements: a vector for each thread of a warp.

Value split_reduction(Rewriter& rewriter, const Node& node) {
  using Kind = Reduce::Kind;
  const Reduce* const op = node.as<Reduce>();
  if (!op || (op->kind != Kind::max && op->kind != Kind::min && op->kind != Kind::sum)) return {};
  const Extents& shape = rewriter.graph().extents(node.inputs[0]);
  const int64_t rows = count(rewriter.graph().extents(node.outputs[0])).typical();
  if (rows > kFewRows || count(shape).typical() < rows * kLongRow) return {};
  Dims outer = op->axes, inner;
  for (Extent part = 1; part.typical() < kLeastPart && !outer.empty(); outer.pop_back()) {
    inner.insert(inner.begin(), outer.back());
    part = part * shape[outer.back()];
  }
  if (outer.empty()) return {};
  rewriter.begin(node);
  return reduce(op->kind, reduce(op->kind, rewriter[node.inputs[0]], inner), outer);
}

}  // namespace

Graph split_reductions(Graph graph) { return apply_rules(std::move(graph), {split_reduction}); }

}  // namespace rabbet::gpu
