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
// Reading a bin channel by channel costs as much as transposing so many pixels.
constexpr int64_t kPixelsPerBin = 16;

// A NaN in either stays one: where a comparison holds, its bits are a NaN's.
FloatLanes larger(FloatLanes most, FloatLanes x) {
  // NOLINTNEXTLINE(misc-redundant-expression): a NaN differs from itself.
  return std::bit_cast<FloatLanes>(std::bit_cast<MaskLanes>(x > most ? x : most) | (x != x));
}

float larger(float most, float x) { return larger(FloatLanes{most}, FloatLanes{x})[0]; }

// The pixels that one bin reads along one axis.
struct BinTap {
  int64_t index;  // Negative for a sample outside the image, which is 0. A sum omits those.
  float weight;
};
using BinTaps = std::vector<BinTap>;

// Those of one bin.
void append_taps(const BinSampling& sampling, float start, float end, int64_t bin, int64_t bins,
                 int64_t extent, BinTaps& found) {
  const float size = (sampling.centered ? end - start : std::max(end - start, 1.0F)) / bins;
  const int64_t samples = sampling.samples > 0 ? sampling.samples : std::llround(std::ceil(size));
  if (samples > std::max(kMostBinSamples, kLargestOverhang * extent)) {
    fail(Error::Kind::argument, "a region of {} pixels is far larger than the image's {}",
         end - start, extent);
  }
  // A sum reads a pixel once for all the samples around it.
  const auto append = [&, first = std::ssize(found)](int64_t index, float weight) {
    for (int64_t i = std::max(first, std::ssize(found) - 2); i < std::ssize(found); ++i) {
      if (sampling.max || found[i].index != index) continue;
      found[i].weight += weight;
      return;
    }
    found.push_back({index, weight});
  };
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
    append(low, share * (1 - (inside - low)));
    append(std::min(low + 1, extent - 1), share * (inside - low));
  }
}

// The taps of all the bins of a region along one axis.
class RegionTaps {
 public:
  void find(const BinSampling& sampling, float start, float end, int64_t bins, int64_t extent) {
    taps_.clear();
    starts_.assign(1, 0);
    for (int64_t bin = 0; bin < bins; ++bin) {
      append_taps(sampling, start, end, bin, bins, extent, taps_);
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

// One region of an image, and its bins[rows,columns,channels].
struct Region {
  const float* image;  // [height,width,channels], or if `planar`, [channels,height,width].
  int64_t height, width, channels;
  bool planar;
  std::span<const float> box;  // x1, y1, x2, y2
  float* bins;
  int64_t rows, columns;
};

struct RegionBin {
  const Region& region;
  std::span<const BinTap> rows, columns;

  // Pools so many vectors or single floats of channels, from `first` on.
  template <bool kMax, class V, size_t kCount>
  void pool(int64_t first, float* bin) const {
    constexpr bool kSingle = std::is_same_v<V, float>;
    const int64_t pixel = region.planar ? 1 : region.channels;
    const int64_t channel = region.planar ? region.height * region.width : 1;
    const int64_t step = kSingle ? channel : kLanes;
    std::array<V, kCount> pooled;
    const bool is_empty = rows.empty() || columns.empty();
    pooled.fill(V{} + (kMax && !is_empty ? std::numeric_limits<float>::lowest() : 0));
    for (const BinTap& row : rows) {
      const int64_t line = row.index * region.width * pixel + first * channel;
      for (const BinTap& column : columns) {
        const bool inside = !kMax || (row.index >= 0 && column.index >= 0);
        const int64_t at = line + column.index * pixel;
        const float weight = row.weight * column.weight;
#pragma GCC unroll 8
        for (size_t i = 0; i < kCount; ++i) {
          V term{};
          if (inside) std::memcpy(&term, region.image + at + i * step, sizeof term);
          pooled[i] = kMax ? larger(pooled[i], weight * term) : pooled[i] + weight * term;
        }
      }
    }
    std::memcpy(bin + first, pooled.data(), sizeof pooled);
  }

  // The last few channels overlap those before them.
  template <bool kMax>
  void pool(float* bin) const {
    const int64_t channels = region.channels;
    int64_t c = 0;
    if (!region.planar) {
      for (; c + 8 * kLanes <= channels; c += 8 * kLanes) pool<kMax, FloatLanes, 8>(c, bin);
      for (; c < channels && channels >= 2 * kLanes; c += 2 * kLanes)
        pool<kMax, FloatLanes, 2>(std::min(c, channels - 2 * kLanes), bin);
      for (; c < channels && channels >= kLanes; c += kLanes)
        pool<kMax, FloatLanes, 1>(std::min(c, channels - kLanes), bin);
    }
    for (; c < channels && channels >= 3; c += 3)
      pool<kMax, float, 3>(std::min(c, channels - 3), bin);
    for (; c < channels; ++c) pool<kMax, float, 1>(c, bin);
  }
};

struct RegionAligner {
  void operator()(const Region& r) {
    rows.find(sampling, r.box[1], r.box[3], r.rows, r.height);
    columns.find(sampling, r.box[0], r.box[2], r.columns, r.width);
    float* next = r.bins;
    for (int64_t y = 0; y < r.rows; ++y) {
      for (int64_t x = 0; x < r.columns; ++x, next += r.channels) {
        const RegionBin bin{r, rows[y], columns[x]};
        pace(std::ssize(bin.rows) * std::ssize(bin.columns) * r.channels);
        sampling.max ? bin.pool<true>(next) : bin.pool<false>(next);
      }
    }
  }

  BinSampling sampling;
  RegionTaps rows, columns;
  Pace pace;
};

// Takes the maximum over a bin's rows for the whole region's width, and then over its columns.
class RegionMaximizer {
 public:
  void operator()(const Region& r) {
    find_spans(r.box[1], r.box[3], r.rows, r.height, rows_);
    find_spans(r.box[0], r.box[2], r.columns, r.width, columns_);
    const int64_t left = columns_[0].first, length = (columns_.back().end - left) * r.channels;
    const int64_t pitch = r.width * r.channels, each = r.columns * r.channels;
    line_.resize(length + kLanes);
    bins_.resize(each + kLanes);
    float* next = r.bins;
    for (const auto [top, bottom] : rows_) {
      pace_((bottom - top) * length + each);
      if (bottom == top) {
        next = std::fill_n(next, each, 0);
        continue;
      }
      const float* corner = r.image + top * pitch + left * r.channels;
      std::copy_n(corner, length, line_.data());
      for (int64_t y = 1; y < bottom - top; ++y) raise(line_.data(), corner + y * pitch, length);
      // Each bin's last vector spills into the next bin.
      float* bin = bins_.data();
      for (const auto [first, end] : columns_) {
        for (int64_t c = 0; c < r.channels; c += kLanes) {
          const float* from = line_.data() + (first - left) * r.channels + c;
          FloatLanes most = first < end ? load_lanes(from) : FloatLanes{};
          for (int64_t x = 1; x < end - first; ++x)
            most = larger(most, load_lanes(from + x * r.channels));
          std::memcpy(bin + c, &most, sizeof most);
        }
        bin += r.channels;
      }
      next = std::copy_n(bins_.data(), each, next);
    }
  }

 private:
  struct Span {
    int64_t first, end;
  };

  static void find_spans(float start, float end, int64_t bins, int64_t extent,
                         std::vector<Span>& spans) {
    const float size = std::max(std::round(end) - std::round(start) + 1, 1.0F) / bins;
    const int64_t origin = std::llround(start);
    const auto edge = [&](float offset) {
      return std::clamp<int64_t>(origin + static_cast<int64_t>(offset), 0, extent);
    };
    spans.resize(bins);
    for (int64_t bin = 0; bin < bins; ++bin)
      spans[bin] = {edge(bin * size), edge(std::ceil((bin + 1) * size))};
  }

  static void raise(float* line, const float* row, int64_t length) {
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) {
      const FloatLanes most = larger(load_lanes(line + i), load_lanes(row + i));
      std::memcpy(line + i, &most, sizeof most);
    }
    for (; i < length; ++i) line[i] = larger(line[i], row[i]);
  }

  std::vector<Span> rows_, columns_;
  std::vector<float> line_, bins_;
  Pace pace_;
};

using RegionPooler = std::function<void(const Region&)>;

// Takes the images, corners[R,4] and images[R]. All regions are like `region`.
Tensor pool_regions(Host& host, RegionPooler pooler, Region region, std::span<const Tensor> in) {
  const Shape& shape = in[0].shape();
  region.height = shape[region.planar ? 2 : 1];
  region.width = shape[region.planar ? 3 : 2];
  const Tensor result =
      tensor_on(host, DType::f32, {in[2].size(), region.rows, region.columns, region.channels});
  for (int64_t i = 0; i < in[2].size() && result.size() > 0; ++i) {
    region.box = in[1].as<const float>().subspan(4 * i, 4);
    for (const float corner : region.box) {
      if (!(std::abs(corner) < kFarthestCorner))
        fail(Error::Kind::argument, "region {} has a corner at {}", i, corner);
    }
    region.image = in[0].as<float>().data() +
                   checked_index(in[2].as<int64_t>()[i], shape[0]) * count(shape, 1, 4);
    region.bins = result.as<float>().data() + i * region.rows * region.columns * region.channels;
    pooler(region);
  }
  return result;
}

// Each run has its own copy of the pooler.
Value pool_on_host(Value x, const Regions& regions, bool planar, const RegionPooler& pooler) {
  const Extent size = regions.images.size();
  positive(count(x.shape(), 2, x.rank()), "the image's size");
  const Value corners = reshape(cast(regions.corners, DType::f32), {size, 4}) * regions.scale;
  const Region like{
      .channels = x.dim(1), .planar = planar, .rows = regions.height, .columns = regions.width};
  const auto compute = [=](Host& host, std::span<const Tensor> in) {
    return std::vector{pool_regions(host, pooler, like, in)};
  };
  const Value images = cast(x, DType::f32);
  const Value y = call_host(
      x.builder(), compute, {DType::f32, {size, like.rows, like.columns, like.channels}},
      {planar ? images : channels_last(images), corners, cast(regions.images, DType::i64)});
  return cast(channels_first(y), x.dtype());
}

}  // namespace

Value align_regions(Value x, const Regions& regions, const BinSampling& sampling) {
  // What a graph computes lies channels-last. Its inputs are not transposed for the sake of a few
  // bins.
  const double bins =
      static_cast<double>(regions.images.size().typical()) * regions.height * regions.width;
  const bool planar =
      x.producer() == nullptr &&
      (x.dim(1) < kLanes || bins * kPixelsPerBin * x.dim(1).typical() < x.size().typical());
  return pool_on_host(x, regions, planar, RegionAligner{sampling});
}

Value max_pool_regions(Value x, const Regions& regions) {
  return pool_on_host(x, regions, false, RegionMaximizer());
}

}  // namespace rabbet
