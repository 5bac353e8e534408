// Resizing images.
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "ops/resampling.h"

namespace rabbet::tflite {
namespace {

// How an image is resized.
struct Resizing {
  Filter::Kind kind;
  bool align_corners, half_pixel_centers;
};

// Coordinates are worked out in float32, which decides where ties fall.
Resampling table_for(int64_t extent, int64_t size, Resizing resizing) {
  const auto [kind, corners, half_pixel_centers] = resizing;
  const int64_t ends = corners && size > 1 ? 1 : 0;
  const float step = static_cast<float>(extent - ends) / static_cast<float>(size - ends);
  const float half = half_pixel_centers ? 0.5F : 0.0F;
  spend_table(size, sizeof(double));
  std::vector<double> coordinates(size);
  for (int64_t i = 0; i < size; ++i) {
    const float at = (static_cast<float>(i) + half) * step;
    coordinates[i] = kind == Filter::Kind::linear ? at - half : corners ? std::round(at) : at;
  }
  return resampling(extent, coordinates, {.kind = kind, .skips_unweighted = true});
}

ResizedAxis sampled(Value x, int64_t axis, Extent size, Resizing resizing) {
  const Extent extent = x.dim(axis);
  if (size < 1 || extent < 1) fail("cannot resize an extent of {} to {}", extent, size);
  const auto table = [resizing](std::span<const int64_t> now) {
    return table_for(now[0], now[1], resizing);
  };
  return {axis, taps_of({.kind = resizing.kind}), size, {extent, size}, table};
}

Value resize_image(const Call& call, Resizing resizing) {
  const Value x = of_rank(call[0], 4);
  const Extents size = call.integers(1);
  if (size.size() != 2) fail("the size must be a height and a width, but is {}", text(size));
  if (size == Extents{x.dim(1), x.dim(2)}) return x;
  const std::array axes{sampled(x, 1, size[0], resizing), sampled(x, 2, size[1], resizing)};
  if (resizing.kind == Filter::Kind::nearest || is_float(x.dtype())) return resize(x, axes);
  return saturate(map(Opcode::round, resize(cast(x, DType::f32), axes)), x.dtype());
}

template <Filter::Kind kind, const auto& options>
Results resize_as(const Call& call) {
  return resize_image(
      call, {kind, call.option(options.align_corners), call.option(options.half_pixel_centers)});
}

constexpr Operator kResizesTable[] = {
    {"RESIZE_BILINEAR", 23, resize_as<Filter::Kind::linear, kResizeBilinearOptions>,
     &kResizeBilinearOptions, Domain::numbers},
    {"RESIZE_NEAREST_NEIGHBOR", 97, resize_as<Filter::Kind::nearest, kResizeNearestNeighborOptions>,
     &kResizeNearestNeighborOptions, Domain::either},
};

}  // namespace

const Operators kResizes = kResizesTable;

}  // namespace rabbet::tflite
