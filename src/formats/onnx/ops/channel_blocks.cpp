// What ONNX Runtime's optimizer writes at its highest level. A tensor that says it is [N,C,H,W]
// then lies as [N,C/B,H,W,B]. The standard operators between these rely on that, so it is kept, and
// the passes cancel what they can of it.
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/convolutions.h"
#include "formats/onnx/ops/filter_blocks.h"
#include "formats/onnx/ops/pools.h"
#include "formats/onnx/ops/resizes.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// B is not in the file, which holds only for the kind of processor that made it.
int64_t channel_block() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx512f")) return 8;
#endif
  return 16;
}

[[noreturn]] void refuse_other_processor() {
  refuse(
      "the model was optimized for another kind of processor; use the original, or optimize it "
      "with ORT_ENABLE_EXTENDED");
}

Extent blocks_in(Value x, int64_t axis) {
  expect_rank(x, 4, "each operand");
  if (x.dim(axis) % channel_block() != 0) refuse_other_processor();
  return x.dim(axis) / channel_block();
}

Value blocked(Value x) {
  const Value apart = reshape(x, {x.dim(0), blocks_in(x, 1), channel_block(), x.dim(2), x.dim(3)});
  return reshape(move_axis(apart, 2, 4), x.shape());
}

Value unblocked(Value x) {
  const Value apart = reshape(x, {x.dim(0), blocks_in(x, 1), x.dim(2), x.dim(3), channel_block()});
  return reshape(move_axis(apart, 4, 2), x.shape());
}

Results reorder_input(const Call& call) {
  expect_rank(call[0], 4, "the input");
  const Value x = call.flag("channels_last") ? channels_first(call[0]) : call[0];
  return blocked(
      pad(x, Dims(4), {0, ceil_div(x.dim(1), channel_block()) * channel_block() - x.dim(1), 0, 0}));
}

// The first of these looks at all the filters.
Results reorder_output(const Call& call) {
  const Body& body = call.body();
  if (&*std::ranges::find(body.nodes, call.node.type, &SourceNode::type) == &call.node &&
      has_other_block(body, channel_block()))
    refuse_other_processor();
  const int64_t channels = call.integer("channels");
  if (call[0].dim(1) - channels >= channel_block()) refuse_other_processor();
  const Value y = slice(unblocked(call[0]), 1, 0, channels);
  return call.flag("channels_last") ? channels_last(y) : y;
}

// Filters lie as [O/B,I/B,H,W,Bi,Bo], or with fewer inputs than a block as [O/B,I,H,W,Bo]. Those
// few are not blocked, unless each channel has a filter of its own.
Results blocked_convolution(const Call& call) {
  const Value w = call[1];
  const bool is_wide = w.dim(1) >= channel_block();
  const Extents stored{blocks_in(w, 0), is_wide ? blocks_in(w, 1) : w.dim(1), w.dim(2),
                       w.dim(3),        is_wide ? channel_block() : 1,        channel_block()};
  const Value filters = reshape(transpose(reshape(w, stored), {0, 5, 1, 4, 2, 3}), w.shape());
  const Value x = is_wide || call.integer("group", 1) > 1 ? unblocked(call[0]) : call[0];
  const Value y = convolve(call, x, filters, call.optional(2));
  return blocked(fused_activation(call, call.optional(3) ? y + unblocked(call[3]) : y));
}

template <Pool::Kind kind>
Results blocked_pool(const Call& call) {
  return blocked(pooled(call, unblocked(call[0]), kind));
}

template <Reduce::Kind kind>
Results blocked_global_pool(const Call& call) {
  return reduce(kind, unblocked(call[0]), {2, 3});
}

Results blocked_upsample(const Call& call) { return blocked(enlarged(call, unblocked(call[0]))); }

constexpr Operator kChannelBlocksTable[] = {
    {"com.microsoft.nchwc.AveragePool", blocked_pool<Pool::Kind::average>, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"com.microsoft.nchwc.Conv", blocked_convolution, 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.nchwc.GlobalAveragePool", blocked_global_pool<Reduce::Kind::mean>, 1},
    {"com.microsoft.nchwc.GlobalMaxPool", blocked_global_pool<Reduce::Kind::max>, 1},
    {"com.microsoft.nchwc.MaxPool", blocked_pool<Pool::Kind::max>, 1,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"com.microsoft.nchwc.ReorderInput", reorder_input, 1, "channels_last"},
    {"com.microsoft.nchwc.ReorderOutput", reorder_output, 1, "channels channels_last"},
    {"com.microsoft.nchwc.Upsample", blocked_upsample, 1,
     "coordinate_transformation_mode mode scales"},
};

}  // namespace

const Operators kChannelBlocks = kChannelBlocksTable;

}  // namespace rabbet::onnx
