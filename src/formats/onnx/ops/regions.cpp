// Pooling over regions of interest. Each region has its own number of samples, so the host does it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/watch.h"
#include "formats/onnx/ops/shared.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

constexpr int64_t kMostSamples = 1024;  // For one bin, along one axis.

// The pixels that one bin reads along one axis.
struct Tap {
  int64_t index;  // Negative for a sample outside the image, which is 0.
  float weight;
};
using Taps = std::vector<Tap>;

struct Pooling {
  int64_t height, width;
  bool max;
  std::function<Taps(float start, float end, int64_t bin, int64_t bins, int64_t extent)> taps;
};

// `image` is [H,W,C], and `bin` has C elements.
void pool_bin(const float* image, int64_t width, const Taps& rows, const Taps& columns, bool max,
              std::span<float> bin) {
  const bool empty = rows.empty() || columns.empty();
  std::fill(bin.begin(), bin.end(), max && !empty ? std::numeric_limits<float>::lowest() : 0);
  for (const Tap& row : rows) {
    check_watch();
    for (const Tap& column : columns) {
      const bool inside = row.index >= 0 && column.index >= 0;
      const float* pixel = image + (inside ? row.index * width + column.index : 0) * bin.size();
      const float weight = row.weight * column.weight;
      for (size_t c = 0; c < bin.size(); ++c) {
        const float term = inside ? weight * pixel[c] : 0;
        if (!max) {
          bin[c] += term;
        } else if (term > bin[c] || std::isnan(term)) {
          bin[c] = term;
        }
      }
    }
  }
}

// Takes x[N,H,W,C], corners[R,4] as x1, y1, x2, y2, and images[R].
Tensor pool_regions(const Pooling& op, std::span<const Tensor> in) {
  const Shape& shape = in[0].shape();
  const Tensor result(DType::f32, {in[2].size(), op.height, op.width, shape[3]});
  float* next = result.as<float>().data();
  for (int64_t region = 0; region < in[2].size(); ++region) {
    const std::span box = in[1].as<const float>().subspan(4 * region, 4);
    for (const float corner : box) {
      if (!(std::abs(corner) < 0x1p24F))
        fail(Error::Kind::argument, "region {} has a corner at {}", region, corner);
    }
    const float* image = in[0].as<float>().data() +
                         checked_index(in[2].as<int64_t>()[region], shape[0]) * count(shape, 1, 4);
    for (int64_t y = 0; y < op.height; ++y) {
      const Taps rows = op.taps(box[1], box[3], y, op.height, shape[1]);
      for (int64_t x = 0; x < op.width; ++x, next += shape[3]) {
        pool_bin(image, shape[2], rows, op.taps(box[0], box[2], x, op.width, shape[2]), op.max,
                 std::span(next, shape[3]));
      }
    }
  }
  return result;
}

Value lower_pooling(const Call& call, const Pooling& op, Value corners, Value images) {
  const Value x = call[0];
  expect_rank(x, 4, "X");
  positive(count(spatial_extents(x)), "the image's size");
  corners = reshape(cast(corners, DType::f32), {images.size(), 4}) * call.real("spatial_scale", 1);
  const Value y = call_host(
      call.builder,
      [op](Host&, std::span<const Tensor> in) { return std::vector{pool_regions(op, in)}; },
      {DType::f32, {images.size(), op.height, op.width, x.dim(1)}},
      {channels_last(cast(x, DType::f32)), corners, cast(images, DType::i64)});
  return cast(channels_first(y), x.dtype());
}

Results roi_align(const Call& call) {
  const bool max = call.choice("mode", {"avg", "max"});
  const bool centered = call.opset >= 16 && call.choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == 0;
  const int64_t ratio = call.integer("sampling_ratio", 0);
  if (ratio > kMostSamples)
    refuse("'sampling_ratio' must be at most {}, but is {}", kMostSamples, ratio);
  const auto taps = [=](float start, float end, int64_t bin, int64_t bins, int64_t extent) {
    const float size = (centered ? end - start : std::max(end - start, 1.0F)) / bins;
    const int64_t samples = ratio > 0 ? ratio : std::llround(std::ceil(size));
    if (samples > std::max(kMostSamples, 4 * extent)) {
      fail(Error::Kind::argument, "a region of {} pixels is far larger than the image's {}",
           end - start, extent);
    }
    Taps found;
    for (int64_t i = 0; i < samples; ++i) {
      const float at = start - (centered ? 0.5F : 0) + bin * size + (i + 0.5F) * size / samples;
      if (at < -1 || at > extent) {
        found.push_back({-1, 0});
        continue;
      }
      const float share = 1.0F / (max ? 1 : samples);
      const float inside = std::clamp<float>(at, 0, extent - 1);
      const int64_t low = std::min(static_cast<int64_t>(inside), extent - 1);
      found.push_back({low, share * (1 - (inside - low))});
      found.push_back({std::min(low + 1, extent - 1), share * (inside - low)});
    }
    return found;
  };
  return lower_pooling(
      call, {call.integer("output_height", 1), call.integer("output_width", 1), max, taps}, call[1],
      call[2]);
}

Results max_roi_pool(const Call& call) {
  const Dims shape = call.integers("pooled_shape");
  expect_size(shape.size(), 2, "pooled_shape");
  const auto taps = [](float start, float end, int64_t bin, int64_t bins, int64_t extent) {
    const float size = std::max(std::round(end) - std::round(start) + 1, 1.0F) / bins;
    const auto edge = [&](float offset) {
      return std::clamp<int64_t>(std::llround(start) + std::llround(offset), 0, extent);
    };
    Taps found;
    for (int64_t i = edge(std::floor(bin * size)); i < edge(std::ceil((bin + 1) * size)); ++i)
      found.push_back({i, 1});
    return found;
  };
  return lower_pooling(call, {shape[0], shape[1], true, taps}, slice(call[1], 1, 1, 4),
                       pick(call[1], 1, 0));
}

constexpr Operator kRegionsTable[] = {
    {"MaxRoiPool", max_roi_pool, 2, "pooled_shape spatial_scale"},
    {"RoiAlign", roi_align, 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
};

}  // namespace

const Family kRegions = kRegionsTable;

}  // namespace rabbet::onnx
