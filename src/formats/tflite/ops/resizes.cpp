// Resizing images.
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "ops/resampling.h"

namespace rabbet::tflite {
namespace {

// Coordinates are worked out in float32, which decides where ties fall.
Resampling sampled(const Call& call, int64_t axis, int64_t size, Filter::Kind kind) {
  const int64_t extent = call.stored(0).dim(axis);
  if (size < 1 || extent < 1) fail("cannot resize an extent of {} to {}", extent, size);
  const bool corners = call.flag("align_corners");
  const int64_t ends = corners && size > 1 ? 1 : 0;
  const float step = static_cast<float>(extent - ends) / static_cast<float>(size - ends);
  const float half = call.flag("half_pixel_centers") ? 0.5F : 0.0F;
  spend_table(size, sizeof(double));
  std::vector<double> coordinates(size);
  for (int64_t i = 0; i < size; ++i) {
    const float at = (static_cast<float>(i) + half) * step;
    coordinates[i] = kind == Filter::Kind::linear ? at - half : corners ? std::round(at) : at;
  }
  return resampling(axis, extent, coordinates, {.kind = kind, .skips_unweighted = true});
}

template <Filter::Kind kind>
Results resize_image(const Call& call) {
  const Value x = of_rank(call[0], 4);
  const Dims size = call.integers(1);
  if (size.size() != 2) fail("the size must be a height and a width, but is {}", text(size));
  if (size == Dims{x.dim(1), x.dim(2)}) return x;
  const std::array axes{sampled(call, 1, size[0], kind), sampled(call, 2, size[1], kind)};
  if (kind == Filter::Kind::nearest || is_float(x.dtype())) return resize(x, axes);
  return saturate(map(Opcode::round, resize(cast(x, DType::f32), axes)), x.dtype());
}

constexpr Operator kResizesTable[] = {
    {"RESIZE_BILINEAR",
     resize_image<Filter::Kind::linear>,
     {15, "new_height new_width align_corners half_pixel_centers"},
     Domain::numbers},
    {"RESIZE_NEAREST_NEIGHBOR",
     resize_image<Filter::Kind::nearest>,
     {74, "align_corners half_pixel_centers"},
     Domain::either},
};

}  // namespace

const Operators kResizes = kResizesTable;

}  // namespace rabbet::tflite
