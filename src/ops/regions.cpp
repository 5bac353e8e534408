#include "ops/regions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ops/checks.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

constexpr float kFarthestCorner = 0x1p24F;  // Up to here, float32 tells pixels apart.
// A bin may be so many times as large as the image, so that the image bounds the work.
constexpr int64_t kLargestOverhang = 4;

// The pixels that one bin reads along one axis.
struct BinTap {
  int64_t index;  // Negative for a sample outside the image, which is 0.
  float weight;
};
using BinTaps = std::vector<BinTap>;

struct BinPooling {
  int64_t height, width;
  bool max;
  std::function<BinTaps(float start, float end, int64_t bin, int64_t bins, int64_t extent)> taps;
};

// `image` is [H,W,C], and `bin` has C elements.
void pool_bin(const float* image, int64_t width, const BinTaps& rows, const BinTaps& columns,
              bool max, std::span<float> bin) {
  const bool empty = rows.empty() || columns.empty();
  std::fill(bin.begin(), bin.end(), max && !empty ? std::numeric_limits<float>::lowest() : 0);
  for (const BinTap& row : rows) {
    check_watch();
    for (const BinTap& column : columns) {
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
Tensor pool_regions(const BinPooling& op, std::span<const Tensor> in) {
  const Shape& shape = in[0].shape();
  const Tensor result(DType::f32, {in[2].size(), op.height, op.width, shape[3]});
  float* next = result.as<float>().data();
  for (int64_t region = 0; region < in[2].size(); ++region) {
    const std::span box = in[1].as<const float>().subspan(4 * region, 4);
    for (const float corner : box) {
      if (!(std::abs(corner) < kFarthestCorner))
        fail(Error::Kind::argument, "region {} has a corner at {}", region, corner);
    }
    const float* image = in[0].as<float>().data() +
                         checked_index(in[2].as<int64_t>()[region], shape[0]) * count(shape, 1, 4);
    for (int64_t y = 0; y < op.height; ++y) {
      const BinTaps rows = op.taps(box[1], box[3], y, op.height, shape[1]);
      for (int64_t x = 0; x < op.width; ++x, next += shape[3]) {
        pool_bin(image, shape[2], rows, op.taps(box[0], box[2], x, op.width, shape[2]), op.max,
                 std::span(next, shape[3]));
      }
    }
  }
  return result;
}

Value pool_on_host(Value x, const Regions& regions, const BinPooling& op) {
  const int64_t size = regions.images.size();
  positive(count(x.shape(), 2, x.rank()), "the image's size");
  const Value corners = reshape(cast(regions.corners, DType::f32), {size, 4}) * regions.scale;
  const Value y = call_host(
      x.builder(),
      [op](Host&, std::span<const Tensor> in) { return std::vector{pool_regions(op, in)}; },
      {DType::f32, {size, op.height, op.width, x.dim(1)}},
      {channels_last(cast(x, DType::f32)), corners, cast(regions.images, DType::i64)});
  return cast(channels_first(y), x.dtype());
}

}  // namespace

Value align_regions(Value x, const Regions& regions, const BinSampling& sampling) {
  const auto taps = [sampling](float start, float end, int64_t bin, int64_t bins, int64_t extent) {
    const float size = (sampling.centered ? end - start : std::max(end - start, 1.0F)) / bins;
    const int64_t samples = sampling.samples > 0 ? sampling.samples : std::llround(std::ceil(size));
    if (samples > std::max(kMostBinSamples, kLargestOverhang * extent)) {
      fail(Error::Kind::argument, "a region of {} pixels is far larger than the image's {}",
           end - start, extent);
    }
    BinTaps found;
    for (int64_t i = 0; i < samples; ++i) {
      const float at =
          start - (sampling.centered ? 0.5F : 0) + bin * size + (i + 0.5F) * size / samples;
      if (at < -1 || at > extent) {
        found.push_back({-1, 0});
        continue;
      }
      const float share = 1.0F / (sampling.max ? 1 : samples);
      const float inside = std::clamp<float>(at, 0, extent - 1);
      const int64_t low = std::min(static_cast<int64_t>(inside), extent - 1);
      found.push_back({low, share * (1 - (inside - low))});
      found.push_back({std::min(low + 1, extent - 1), share * (inside - low)});
    }
    return found;
  };
  return pool_on_host(x, regions, {regions.height, regions.width, sampling.max, taps});
}

Value max_pool_regions(Value x, const Regions& regions) {
  const auto taps = [](float start, float end, int64_t bin, int64_t bins, int64_t extent) {
    const float size = std::max(std::round(end) - std::round(start) + 1, 1.0F) / bins;
    const auto edge = [&](float offset) {
      return std::clamp<int64_t>(std::llround(start) + std::llround(offset), 0, extent);
    };
    BinTaps found;
    for (int64_t i = edge(std::floor(bin * size)); i < edge(std::ceil((bin + 1) * size)); ++i)
      found.push_back({i, 1});
    return found;
  };
  return pool_on_host(x, regions, {regions.height, regions.width, true, taps});
}

}  // namespace rabbet
