#include "ops/regions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ops/checks.h"
#include "ops/host_code.h"
#include "ops/lanes.h"

namespace rabbet {
namespace {

constexpr float kFarthestCorner = 0x1p24F;  // Up to here, float32 tells pixels apart.
// A bin may be so many times as large as the image, so that the image bounds the work.
constexpr int64_t kLargestOverhang = 4;

// The pixels that one bin reads along one axis.
struct BinTap {
  int64_t index;  // Negative for a sample outside the image, which is 0. A sum omits those.
  float weight;
};
using BinTaps = std::vector<BinTap>;

struct BinPooling {
  int64_t height, width;
  bool max;
  // Appends those of one bin.
  std::function<void(float start, float end, int64_t bin, int64_t bins, int64_t extent, BinTaps&)>
      taps;
};

// The taps of all the bins of a region along one axis.
class RegionTaps {
 public:
  void find(const BinPooling& op, float start, float end, int64_t bins, int64_t extent) {
    taps_.clear();
    starts_.assign(1, 0);
    for (int64_t bin = 0; bin < bins; ++bin) {
      op.taps(start, end, bin, bins, extent, taps_);
      starts_.push_back(std::ssize(taps_));
    }
  }
  std::span<const BinTap> operator[](int64_t bin) const {
    return {taps_.begin() + starts_[bin], taps_.begin() + starts_[bin + 1]};
  }

 private:
  BinTaps taps_;
  Dims starts_;
};

// One bin of an image of [H,width,channels], whose channels fill whole vectors.
struct RegionBin {
  const float* image;
  int64_t width, channels;
  std::span<const BinTap> rows, columns;

  // Pools so many vectors of channels, from `first` on.
  template <bool kMax, size_t kVectors>
  void pool(int64_t first, float* bin) const {
    std::array<FloatLanes, kVectors> pooled;
    const bool is_empty = rows.empty() || columns.empty();
    pooled.fill(FloatLanes{} + (kMax && !is_empty ? std::numeric_limits<float>::lowest() : 0));
    for (const BinTap& row : rows) {
      for (const BinTap& column : columns) {
        const bool inside = !kMax || (row.index >= 0 && column.index >= 0);
        const int64_t at = (row.index * width + column.index) * channels + first;
        const float weight = row.weight * column.weight;
#pragma GCC unroll 8
        for (size_t i = 0; i < kVectors; ++i) {
          const FloatLanes term =
              inside ? weight * load_lanes(image + at + i * kLanes) : FloatLanes{};
          // NOLINTNEXTLINE(misc-redundant-expression): a NaN differs from itself.
          pooled[i] = !kMax                                   ? pooled[i] + term
                      : ((term > pooled[i]) | (term != term)) ? term
                                                              : pooled[i];
        }
      }
    }
    std::memcpy(bin + first, pooled.data(), sizeof pooled);
  }

  template <bool kMax>
  void pool(float* bin) const {
    int64_t c = 0;
    for (; c + 8 * kLanes <= channels; c += 8 * kLanes) pool<kMax, 8>(c, bin);
    for (; c + 2 * kLanes <= channels; c += 2 * kLanes) pool<kMax, 2>(c, bin);
    if (c < channels) pool<kMax, 1>(c, bin);
  }
};

// Takes x[N,H,W,C], corners[R,4] as x1, y1, x2, y2, and images[R].
Tensor pool_regions(const BinPooling& op, std::span<const Tensor> in) {
  const Shape& shape = in[0].shape();
  const Tensor result(DType::f32, {in[2].size(), op.height, op.width, shape[3]});
  float* next = result.as<float>().data();
  RegionTaps rows, columns;
  Pace pace;
  for (int64_t region = 0; region < in[2].size(); ++region) {
    const std::span box = in[1].as<const float>().subspan(4 * region, 4);
    for (const float corner : box) {
      if (!(std::abs(corner) < kFarthestCorner))
        fail(Error::Kind::argument, "region {} has a corner at {}", region, corner);
    }
    const float* image = in[0].as<float>().data() +
                         checked_index(in[2].as<int64_t>()[region], shape[0]) * count(shape, 1, 4);
    rows.find(op, box[1], box[3], op.height, shape[1]);
    columns.find(op, box[0], box[2], op.width, shape[2]);
    for (int64_t y = 0; y < op.height; ++y) {
      for (int64_t x = 0; x < op.width; ++x, next += shape[3]) {
        const RegionBin bin{image, shape[2], shape[3], rows[y], columns[x]};
        pace(std::ssize(bin.rows) * std::ssize(bin.columns) * shape[3]);
        op.max ? bin.pool<true>(next) : bin.pool<false>(next);
      }
    }
  }
  return result;
}

Value pool_on_host(Value x, const Regions& regions, const BinPooling& op) {
  const Extent size = regions.images.size();
  positive(count(x.shape(), 2, x.rank()), "the image's size");
  const Value corners = reshape(cast(regions.corners, DType::f32), {size, 4}) * regions.scale;
  const int64_t channels = x.dim(1), spare = round_up(channels, kLanes) - channels;
  const Value image = pad(channels_last(cast(x, DType::f32)), {0, 0, 0, 0}, {0, 0, 0, spare});
  const Value y = call_host(
      x.builder(),
      [op](Host&, std::span<const Tensor> in) { return std::vector{pool_regions(op, in)}; },
      {DType::f32, {size, op.height, op.width, channels + spare}},
      {image, corners, cast(regions.images, DType::i64)});
  return cast(channels_first(slice(y, 3, 0, channels)), x.dtype());
}

}  // namespace

Value align_regions(Value x, const Regions& regions, const BinSampling& sampling) {
  const auto taps = [sampling](float start, float end, int64_t bin, int64_t bins, int64_t extent,
                               BinTaps& found) {
    const float size = (sampling.centered ? end - start : std::max(end - start, 1.0F)) / bins;
    const int64_t samples = sampling.samples > 0 ? sampling.samples : std::llround(std::ceil(size));
    if (samples > std::max(kMostBinSamples, kLargestOverhang * extent)) {
      fail(Error::Kind::argument, "a region of {} pixels is far larger than the image's {}",
           end - start, extent);
    }
    for (int64_t i = 0; i < samples; ++i) {
      const float at =
          start - (sampling.centered ? 0.5F : 0) + bin * size + (i + 0.5F) * size / samples;
      if (at < -1 || at > extent) {
        if (sampling.max) found.push_back({-1, 0});
        continue;
      }
      const float share = 1.0F / (sampling.max ? 1 : samples);
      const float inside = std::clamp<float>(at, 0, extent - 1);
      const int64_t low = std::min(static_cast<int64_t>(inside), extent - 1);
      found.push_back({low, share * (1 - (inside - low))});
      found.push_back({std::min(low + 1, extent - 1), share * (inside - low)});
    }
  };
  return pool_on_host(x, regions, {regions.height, regions.width, sampling.max, taps});
}

Value max_pool_regions(Value x, const Regions& regions) {
  const auto taps = [](float start, float end, int64_t bin, int64_t bins, int64_t extent,
                       BinTaps& found) {
    const float size = std::max(std::round(end) - std::round(start) + 1, 1.0F) / bins;
    const auto edge = [&](float offset) {
      return std::clamp<int64_t>(std::llround(start) + std::llround(offset), 0, extent);
    };
    for (int64_t i = edge(std::floor(bin * size)); i < edge(std::ceil((bin + 1) * size)); ++i)
      found.push_back({i, 1});
  };
  return pool_on_host(x, regions, {regions.height, regions.width, true, taps});
}

}  // namespace rabbet
