#include "io/image_sink.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/messages.h"
#include "io/read.h"

namespace rabbet::cli {

void ImageSink::start(ImageSize stored, int orientation) {
  stored_ = stored;
  if (stored.height == 0 || stored.width == 0) stop("the image has no pixels");
  check_bytes(4.0 * sizeof(uint16_t) * stored.height * stored.width);
  transposed_ = orientation >= 5;
  mirrored_ = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  flipped_ = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [height, width] =
      request_.size_for(transposed_ ? ImageSize{stored.width, stored.height} : stored);
  across_ = bilinear_taps(stored.width, transposed_ ? height : width);
  down_ = bilinear_taps(stored.height, transposed_ ? width : height);
  row_.resize(stored.width);
  narrowed_.resize(across_.size());
  const int64_t channels = request_.channels;
  image_ = {height, width, channels, std::vector<float>(height * width * channels)};
}

void ImageSink::check_bytes(double bytes) const {
  check_unpacked(name(), bytes, file_bytes_, request_.unpacked_limit);
}

std::string ImageSink::name() const {
  return fmt::format("the image of {}x{} pixels", stored_.width, stored_.height);
}

// The triangle is widened when shrinking, so that every pixel counts.
std::vector<ImageSink::Taps> ImageSink::bilinear_taps(int64_t from, int64_t to) {
  const double ratio = static_cast<double>(from) / to, reach = std::max(ratio, 1.0);
  std::vector<Taps> all(to);
  for (int64_t x = 0; x < to; ++x) {
    auto& [first, weights] = all[x];
    const double centre = (x + 0.5) * ratio - 0.5;
    first = std::max<int64_t>(0, std::floor(centre - reach) + 1);
    const int64_t end = std::min<int64_t>(from, std::ceil(centre + reach));
    double total = 0;
    for (int64_t i = first; i < end; ++i)
      total += weights.emplace_back(reach - std::abs(i - centre));
    for (float& weight : weights) weight /= total;
  }
  return all;
}

// Resizes a stored row along its length.
template <class Sample>
void ImageSink::narrow_row(const Sample* samples) {
  using Whole = int32_t __attribute__((vector_size(16)));
  constexpr float kFull = std::numeric_limits<Sample>::max();
  const bool over_white = request_.channels != 4;
  for (Rgba& pixel : row_) {
    const Whole whole{samples[0], samples[1], samples[2], samples[3]};
    pixel = __builtin_convertvector(whole, Rgba) / (kFull / 255);
    if (over_white && samples[3] != kFull) pixel = 255 + (pixel - 255) * (samples[3] / kFull);
    samples += 4;
  }
  for (size_t x = 0; x < across_.size(); ++x) {
    const Rgba* source = &row_[across_[x].first];
    Rgba sum{};
    for (const float weight : across_[x].weights) sum += weight * *source++;
    if (request_.channels == 1) sum[0] = 0.299 * sum[0] + 0.587 * sum[1] + 0.114 * sum[2];
    narrowed_[x] = sum;
  }
}

// Adds the narrowed row to each resized row that it has a share in.
void ImageSink::spread_row() {
  const int64_t height = std::ssize(down_), width = std::ssize(across_);
  for (int64_t y = finished_rows_; y < height && down_[y].first <= next_row_; ++y) {
    const float weight = down_[y].weights[next_row_ - down_[y].first];
    for (int64_t x = 0; x < width; ++x) {
      const int64_t row = flipped_ ? height - 1 - y : y, column = mirrored_ ? width - 1 - x : x;
      float* pixel = transposed_ ? &image_.at(column, row, 0) : &image_.at(row, column, 0);
      for (int64_t c = 0; c < image_.channels; ++c) pixel[c] += weight * narrowed_[x][c];
    }
  }
  ++next_row_;
  while (finished_rows_ < height && down_[finished_rows_].end() <= next_row_) ++finished_rows_;
}

void ImageSink::add_row(const uint8_t* samples) {
  narrow_row(samples);
  spread_row();
}

void ImageSink::add_row(const uint16_t* samples) {
  narrow_row(samples);
  spread_row();
}

}  // namespace rabbet::cli
