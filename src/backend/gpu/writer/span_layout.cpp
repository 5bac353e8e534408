#include "backend/gpu/writer/span_layout.h"

#include <algorithm>
#include <numeric>

namespace rabbet::gpu {
namespace {

int64_t run_of(const BlockMatMul& op, int64_t depth) {
  if (op.format->scale) return op.format->group;
  return op.group >= depth ? SpanLayout::kSpan : std::gcd(op.group, SpanLayout::kSpan);
}

int64_t depth_of(const Graph& graph, const Node& product) {
  return graph.dim(product.as<BlockGradient>() ? product.outputs[0] : product.inputs[0], -1);
}

}  // namespace

bool fits_spans(const Graph& graph, const Node& product) {
  // A tensor core's instruction sums so many terms.
  constexpr int64_t kLeastRun = 16;
  const auto* const gradient = product.as<BlockGradient>();
  const int64_t depth = depth_of(graph, product);
  return graph.dtype(product.inputs[0]) == DType::f32 && depth > 0 &&
         run_of(gradient ? gradient->blocks : *product.as<BlockMatMul>(), depth) >= kLeastRun &&
         std::all_of(product.inputs.begin() + 1, product.inputs.end(),
                     [&](ValueId id) { return bool(graph.constant(id)); });
}

SpanLayout span_layout(const Graph& graph, const Node& projection, DType halves) {
  const auto* const gradient = projection.as<BlockGradient>();
  const Projection op = gradient ? Projection{gradient->blocks} : *projection.as<Projection>();
  const BlockFormat* const format = op.blocks.format;
  SpanLayout layout{.columns = graph.shape(projection.inputs[1])[0],
                    .depth = depth_of(graph, projection),
                    .gated = op.gate.has_value(),
                    .format = format,
                    .group = op.blocks.group};
  if (format == nullptr) {
    layout.dtype = halves != DType::f32 ? halves : graph.dtype(projection.inputs[1]);
    layout.low_bits = bits_of(layout.dtype);
    return layout;
  }
  layout.low_bits = format->low.width;
  layout.high_bits = format->high.width;
  layout.zero = format->code_bias.zero;
  layout.run = run_of(op.blocks, layout.depth);
  if (format->scale) {
    layout.kinds = format->offset ? 2 : 1;
    // A scale times a multiplier has more digits than a half, but fewer are lost than in an int8.
    if (format->multiplier != nullptr && !op.blocks.int8) layout.factor_dtype = DType::f32;
    // Around the middle code an offset is small, and so is what its rounding loses.
    if (format->minimum != nullptr) layout.zero = 1 << (format->code_bits() - 1);
    return layout;
  }
  layout.kinds = std::ssize(projection.inputs) - (op.scaling == Projection::Scaling::none ? 2 : 3);
  layout.factor_dtype = DType::f32;
  for (int64_t kind = 0; kind < layout.kinds; ++kind) {
    layout.factor_keys[kind] = graph.constant(projection.inputs[2 + kind]).key();
  }
  return layout;
}

}  // namespace rabbet::gpu
