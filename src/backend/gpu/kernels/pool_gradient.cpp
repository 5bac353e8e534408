// The prelude finds the tap of each window's maximum. Then each pixel of the input looks at the
// windows over it, so no two threads add to one element.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {
namespace {

ValueId taps_of_maxima(Writer& k, const Window& window) {
  const bool fits_byte = count(window.size) <= UINT8_MAX;
  return k.scratch({fits_byte ? DType::u8 : DType::i32, k.operand_shape(1)});
}

// The point in the same channels.
Point with_columns(Point point, const Point& out) {
  point.coordinates.push_back(out.coordinates.back());
  point.width = out.width;
  return point;
}

}  // namespace

void write_prelude(Writer& k, const PoolGradient& op) {
  constexpr int64_t kUnrolled = 9;
  const Window& window = op.pool.window;
  const Point out = each_vector(k, "find_maxima", k.operand_shape(1));
  k.constant("WIDTH", out.width);
  k.line("{} peak[WIDTH];\nint best[WIDTH] = {{0}};\nEACH(j, WIDTH) peak[j] = -INFINITY;",
         register_type(k.operand_dtype(0)));
  k.unroll(std::min(count(window.size), kUnrolled));
  k.open("for (int tap = 0; tap < {}; ++tap)", count(window.size));
  const Point in = with_columns(window_point(k, window, k.operand_shape(0), out.shape), out);
  k.line(
      "EACH(j, WIDTH) if (inside && peak[j] == peak[j] && !({0} <= peak[j])) peak[j] = {0}, "
      "best[j] = tap;\n}}",
      k.read(k.operand(0), in));
  taps_of_maxima(k, window);
  k.write_scratch(out, "best[j]");
}

void write(Writer& k, const PoolGradient& op) {
  const Window& window = op.pool.window;
  const Point out = each_vector(k, "pool_gradient", k.result().shape);
  k.line("{} sum[{}] = {{0}};", register_type(k.result().dtype), out.width);
  open_meeting_taps(k, window);
  const Point in = with_columns(window_point(k, window, k.operand_shape(1), out.shape, true), out);
  const std::string best = k.read(taps_of_maxima(k, window), in);
  k.line("EACH(j, {}) if (inside && {} == tap) sum[j] += {};\n}}", out.width, best,
         k.read(k.operand(1), in));
  k.write(out, "sum[j]");
}

}  // namespace rabbet::gpu
