// Pooling.
#include <cmath>
#include <utility>

#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/windows.h"

namespace rabbet::tflite {
namespace {

Value pooled(const Call& call, Value x, Pool::Kind kind) {
  const auto& options = kPool2DOptions;
  const Window window = make_window({call.option(options.filter_h), call.option(options.filter_w)},
                                    {call.option(options.stride_h), call.option(options.stride_w)});
  return pool(x, {kind, padded(window, x.shape(), pads_same(call.option(options.padding)))});
}

template <Pool::Kind kind>
Results pool_2d(const Call& call) {
  const Value y = pooled(call, call[0], kind);
  const FusedActivation activation = call.option(kPool2DOptions.activation);
  if (activation == FusedActivation::none) return y;
  return activate(is_float(y.dtype()) ? y : operand_of(call.input(0), y).real(), activation);
}

Results l2_pool_2d(const Call& call) {
  return activate(sqrt(pooled(call, call[0] * call[0], Pool::Kind::average)),
                  call.option(kPool2DOptions.activation));
}

// MediaPipe's pair passes each maximum's row-major place in its window, as a float.
struct MediaPipePool {
  explicit MediaPipePool(const Call& call) {
    struct Stored {
      MediaPipePadding padding;
      int32_t stride_w, stride_h, filter_w, filter_h, activation;
    };
    const auto options = mediapipe_options<Stored>(call);
    same = pads_same(options.padding);
    window =
        make_window({options.filter_h, options.filter_w}, {options.stride_h, options.stride_w});
    activation = options.activation;
  }

  Value activated(Value x) const {
    if (!std::in_range<uint8_t>(activation)) {
      refuse("the fused activation {} is not supported", activation);
    }
    return activate(x, static_cast<FusedActivation>(activation));
  }

  bool same;
  Window window;
  int32_t activation;
};

Results max_pool_with_argmax(const Call& call) {
  const MediaPipePool options(call);
  Window window = padded(options.window, call[0].shape(), options.same);
  window = with_fixed_padding(std::move(window), call[0].shape().part(1, 3));
  const Value y = pool(call[0], {Pool::Kind::max, window});
  const Value x =
      pad(call[0], {0, window.before[0], window.before[1], 0},
          {0, window.after[0], window.after[1], 0}, PadMode::constant, literal(y, -INFINITY));
  constexpr int64_t kNodesPerTap = 4;  // Two slices, a comparison and a choice.
  spend_nodes(count(window.size), kNodesPerTap);
  Value place = literal(y, 0);
  for (int64_t i = count(window.size) - 1; i >= 0; --i) {
    const Value rows = slice(x, 1, i / window.size[1], y.dim(1), window.strides[0]);
    const Value taps = slice(rows, 2, i % window.size[1], y.dim(2), window.strides[1]);
    place = where(equal(taps, y), static_cast<double>(i), place);
  }
  return {options.activated(y), cast(place, call.output(1).type.dtype)};
}

Results max_unpool(const Call& call) {
  const Window window = MediaPipePool(call).window;
  if (window.size != window.strides) {
    refuse("the window {} must equal the strides {}", text(window.size), text(window.strides));
  }
  const Extents shape = of_rank(call[0], 4).shape();
  const int64_t height = window.size[0], width = window.size[1];
  const Extents cells{shape[0] * shape[1], 1, shape[2], 1, shape[3]};
  const Value places =
      reshape(positions(call.builder(), height * width, 0, 1, DType::i32), {height, 1, width, 1});
  const Value chosen = equal(reshape(cast(call[1], DType::i32), cells), places);
  return reshape(where(chosen, reshape(call[0], cells), 0),
                 {shape[0], checked_mul(shape[1], height), checked_mul(shape[2], width), shape[3]});
}

constexpr Operator kPoolsTable[] = {
    {"AVERAGE_POOL_2D", 1, pool_2d<Pool::Kind::average>, &kPool2DOptions, Domain::either},
    {"MAX_POOL_2D", 17, pool_2d<Pool::Kind::max>, &kPool2DOptions, Domain::either},
    {"L2_POOL_2D", 12, l2_pool_2d, &kPool2DOptions},
    {"MaxPoolingWithArgmax2D", kCustomCode, max_pool_with_argmax},
    {"MaxUnpooling2D", kCustomCode, max_unpool},
};

}  // namespace

const Operators kPools = kPoolsTable;

}  // namespace rabbet::tflite
