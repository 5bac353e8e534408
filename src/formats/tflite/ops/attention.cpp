// Circle's rotary embedding.
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// x cos + turned(x) sin, where turning takes each pair (a, b) to (-b, a).
Results rope(const Call& call) {
  const RopeMode mode = call.option(kRopeOptions.mode);
  const bool by_halves = mode == RopeMode::halves;
  if (!by_halves && mode != RopeMode::neighbours) {
    refuse("the mode {} is not supported", static_cast<int>(mode));
  }
  const Value x = call[0];
  const int64_t half = x.dim(-1) / 2, axis = by_halves ? 1 : 2;
  const Value pairs = reshape(x, by_halves ? Shape{-1, 2, half} : Shape{-1, half, 2});
  const Value turned = concat({-slice(pairs, axis, 1, 1), slice(pairs, axis, 0, 1)}, axis);
  return x * call[2] + reshape(turned, x.shape()) * call[1];
}

constexpr Operator kAttentionTable[] = {
    {"ROPE", -7, rope, &kRopeOptions},
};

}  // namespace

const Operators kAttention = kAttentionTable;

}  // namespace rabbet::tflite
