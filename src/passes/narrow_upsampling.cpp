#include "passes/catalog.h"

namespace rabbet {
namespace {

// With more channels, each tap fills most of a vector by itself.
constexpr int64_t kMostChannels = 4;

}  // namespace

Value narrow_upsampling(Rewriter& rewriter, const Node& node) {
  const auto* op = node.as<ConvTranspose>();
  if (!op || op->groups != 1 || op->window.size.size() != 2) return {};
  const auto& [size, strides, dilations, before, after, same] = op->window;
  const int64_t channels = rewriter.graph().extents(node.outputs[0]).back();
  const Dims none{0, 0}, ones{1, 1};
  if (channels > kMostChannels || size != strides || dilations != ones) return {};
  if (before != none || after != none) return {};

  rewriter.begin(node);
  const Value x = rewriter[node.inputs[0]], w = rewriter[node.inputs[1]];
  const Value taps =
      conv(x, reshape(move_axis(w, 0, 2), {count(size) * channels, 1, 1, x.dim(3)}), {});
  const Value blocks = reshape(taps, {x.dim(0) * x.dim(1), x.dim(2), size[0], size[1] * channels});
  return reshape(transpose(blocks, {0, 2, 1, 3}), rewriter.graph().extents(node.outputs[0]));
}

}  // namespace rabbet
