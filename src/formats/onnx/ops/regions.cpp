// Pooling over regions of interest.
#include "ops/regions.h"
#include "formats/onnx/operators.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

Results roi_align(const Call& call) {
  const BinSampling sampling{
      .max = call.choice("mode", {"avg", "max"}) == "max",
      .centered =
          call.opset >= 16 && call.choice("coordinate_transformation_mode",
                                          {"half_pixel", "output_half_pixel"}) == "half_pixel",
      .samples = call.integer("sampling_ratio", 0)};
  if (sampling.samples > kMostBinSamples)
    refuse("'sampling_ratio' must be at most {}, but is {}", kMostBinSamples, sampling.samples);
  const Regions regions{call[1], call[2], call.real("spatial_scale", 1),
                        call.integer("output_height", 1), call.integer("output_width", 1)};
  expect_rank(call[0], 4, "X");
  return align_regions(call[0], regions, sampling);
}

Results max_roi_pool(const Call& call) {
  const Dims& bins = call.integers("pooled_shape");
  expect_size(bins.size(), 2, "pooled_shape");
  const Value images = pick(call[1], 1, 0), corners = slice(call[1], 1, 1, 4);
  expect_rank(call[0], 4, "X");
  return max_pool_regions(call[0],
                          {corners, images, call.real("spatial_scale", 1), bins[0], bins[1]});
}

constexpr Operator kRegionsTable[] = {
    {"MaxRoiPool", max_roi_pool, 2, "pooled_shape spatial_scale"},
    {"RoiAlign", roi_align, 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
};

}  // namespace

const Operators kRegions = kRegionsTable;

}  // namespace rabbet::onnx
