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
  expect_size(call[0].dim(2), call[0].dim(1) + 1, "a row of theta");
  positive(call[0].dim(1), "the grid's rank");
  const Value theta = widened(call[0]);
  const Shape extents(size.begin() + 2, size.end());
  const int64_t axes = std::ssize(extents);
  const auto coordinate = [&](int64_t axis, int64_t rank) {
    const double n = extents[axis], span = call.flag("align_corners") && n > 1 ? n - 1 : n;
    const Value index = positions(call.builder, extents[axis], axis, rank, DType::f64);
    return cast((index * 2 - (n - 1)) / span, theta.dtype());
  };
  // A line of the grid is y, perhaps z, and 1, times a matrix of whole lines.
  const Shape lines(extents.begin(), extents.end() - 1);
  Values columns, rows;
  const auto factor = [&](int64_t i) { return unsqueeze(pick(theta, 2, i), 1); };
  const Value first =
      reshape(coordinate(axes - 1, axes), {extents.back(), 1}) * factor(0) + factor(axes);
  for (int64_t axis = 0; axis < axes - 1; ++axis) {
    columns.push_back(broadcast_to(coordinate(axis, axes - 1), lines));
    rows.push_back(broadcast_to(factor(axes - 1 - axis), first.shape()));
  }
  columns.push_back(full(call.builder, theta.dtype(), lines, 1));
  rows.push_back(first);
  const Value grid = matmul(reshape(stack(columns, -1), {count(lines), axes}),
                            reshape(stack(rows, 1), {theta.dim(0), axes, extents.back() * axes}));
  return cast(reshape(grid, joined(joined({theta.dim(0)}, extents), {axes})), call[0].dtype());
}

constexpr Operator kGridsTable[] = {
    {"AffineGrid", affine_grid, 2, "align_corners"},
    {"GridSample", grid_sample, 2, "align_corners mode padding_mode"},
    {"com.microsoft.GridSample", grid_sample, 2, "align_corners mode padding_mode"},
};

}  // namespace

const Operators kGrids = kGridsTable;

}  // namespace rabbet::onnx
