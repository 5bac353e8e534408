// Pooling.
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/windows.h"

namespace rabbet::tflite {
namespace {

Value pooled(const Call& call, Value x, Pool::Kind kind) {
  const Window window = make_window({call.integer("filter_h"), call.integer("filter_w")},
                                    {call.integer("stride_h"), call.integer("stride_w")});
  return pool(x, {kind, padded(window, x.shape(), pads_same(call))});
}

template <Pool::Kind kind>
Results pool_2d(const Call& call) {
  const Value y = pooled(call, call[0], kind);
  if (call.choice("activation") == 0) return y;
  return call.activated(is_float(y.dtype()) ? y : operand_of(call.input(0), y).real());
}

Results l2_pool_2d(const Call& call) {
  return call.activated(sqrt(pooled(call, call[0] * call[0], Pool::Kind::average)));
}

// MediaPipe's pair passes each maximum's row-major place in its window, as a float.
struct StructPool : StructOptions {
  explicit StructPool(const Call& call)
      : StructOptions(call, 5),
        window(make_window({fields[3], fields[2]}, {fields[1], fields[0]})) {}
  Value activated(Value x) const { return activate(x, static_cast<int>(fields[4])); }
  Window window;
};

Results max_pool_with_argmax(const Call& call) {
  const StructPool options(call);
  const Window window = padded(options.window, call[0].shape(), options.same);
  const Value y = pool(call[0], {Pool::Kind::max, window});
  const Value x =
      pad(call[0], {0, window.before[0], window.before[1], 0},
          {0, window.after[0], window.after[1], 0}, PadMode::constant, literal(y, -INFINITY));
  spend_nodes(count(window.size), 4);
  Value place = literal(y, 0);
  for (int64_t i = count(window.size) - 1; i >= 0; --i) {
    const Value rows = slice(x, 1, i / window.size[1], y.dim(1), window.strides[0]);
    const Value taps = slice(rows, 2, i % window.size[1], y.dim(2), window.strides[1]);
    place = where(equal(taps, y), static_cast<double>(i), place);
  }
  return {options.activated(y), cast(place, call.output(1).type.dtype)};
}

Results max_unpool(const Call& call) {
  const Window window = StructPool(call).window;
  if (window.size != window.strides) {
    refuse("the window {} must equal the strides {}", text(window.size), text(window.strides));
  }
  const Shape shape = of_rank(call[0], 4).shape();
  const int64_t height = window.size[0], width = window.size[1];
  const Shape cells{shape[0] * shape[1], 1, shape[2], 1, shape[3]};
  const Value places =
      reshape(positions(call.builder(), height * width, 0, 1, DType::i32), {height, 1, width, 1});
  const Value chosen = equal(reshape(cast(call[1], DType::i32), cells), places);
  return reshape(where(chosen, reshape(call[0], cells), 0),
                 {shape[0], checked_mul(shape[1], height), checked_mul(shape[2], width), shape[3]});
}
constexpr Options kPool{5, "padding stride_w stride_h filter_w filter_h activation"};

constexpr Operator kPoolsTable[] = {
    {"AVERAGE_POOL_2D", pool_2d<Pool::Kind::average>, kPool, Domain::either},
    {"MAX_POOL_2D", pool_2d<Pool::Kind::max>, kPool, Domain::either},
    {"L2_POOL_2D", l2_pool_2d, kPool},
    {"MaxPoolingWithArgmax2D", max_pool_with_argmax, kCustom},
    {"MaxUnpooling2D", max_unpool, kCustom},
};

}  // namespace

const Operators kPools = kPoolsTable;

}  // namespace rabbet::tflite
