// Grids of coordinates, and sampling an image at them.
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/windows.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/pixel_sampling.h"

namespace rabbet::onnx {
namespace {

Results grid_sample(const Call& call) {
  const Value x = call[0], grid = widened(call[1]);
  const Extents extents = spatial_extents(x);
  if (extents.size() > 3) refuse("sampling along {} axes is not supported", extents.size());
  expect_size(grid.dim(-1), extents.size(), "the grid's last axis");
  using enum PixelSampler::Interpolation;
  using enum PixelSampler::Outside;
  const PixelSampler sampler{
      call.choice<PixelSampler::Interpolation>("mode", {{"linear", linear},
                                                        {"nearest", nearest},
                                                        {"cubic", cubic},
                                                        {"bilinear", linear},
                                                        {"bicubic", cubic}}),
      call.choice<PixelSampler::Outside>(
          "padding_mode", {{"zeros", zeros}, {"border", border}, {"reflection", reflection}}),
      call.flag("align_corners")};
  Values coordinates;
  for (const Extent extent : extents) {
    const Value unit = pick(grid, -1, -1 - std::ssize(coordinates)) + 1;
    coordinates.push_back(sampler.align_corners ? unit / 2 * (extent - 1)
                                                : (unit * extent - 1) / 2);
  }
  return channels_first(sample_pixels(channels_last(x), coordinates, sampler));
}

Results affine_grid(const Call& call) {
  const Dims size = need_integers(call[1]);
  expect_rank(call[0], 3, "theta");
  expect_size(size.size(), call[0].dim(1) + 2, "size");
  const Shape extents(size.begin() + 2, size.end());
  const int64_t axes = std::ssize(extents);
  Values columns;  // x, y, perhaps z, and 1.
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const double n = extents[axis], span = call.flag("align_corners") && n > 1 ? n - 1 : n;
    const Value index = positions(call.builder, extents[axis], axis, axes, DType::f64);
    columns.push_back(broadcast_to((index * 2 - (n - 1)) / span, extents));
  }
  columns.push_back(full(call.builder, DType::f64, extents, 1));
  const Value points = cast(flattened(stack(columns, -1), axes), call[0].dtype());
  return reshape(matmul(points, transposed(call[0])),
                 joined(joined({call[0].dim(0)}, extents), {axes}));
}

constexpr Operator kGridsTable[] = {
    {"AffineGrid", affine_grid, 2, "align_corners"},
    {"GridSample", grid_sample, 2, "align_corners mode padding_mode"},
    {"com.microsoft.GridSample", grid_sample, 2, "align_corners mode padding_mode"},
};

}  // namespace

const Operators kGrids = kGridsTable;

}  // namespace rabbet::onnx
