#include "tune/moments.h"

#include <cmath>

namespace rabbet::tune {
namespace {

// So many rows wait for one product.
constexpr int64_t kWaitingRows = 192;
constexpr int64_t kExamples = 48;

Tensor zeros(Shape shape) {
  Tensor tensor(DType::f32, std::move(shape));
  std::ranges::fill(tensor.as<float>(), 0.F);
  return tensor;
}

}  // namespace

Moments::Moments(Workshop& workshop, int64_t groups, int64_t taps, int64_t channels, int64_t widest)
    : workshop_(workshop),
      groups_(groups),
      depth_(taps * channels),
      means_(groups * depth_),
      mean_squares_(groups * depth_),
      examples_(zeros({groups, kExamples, depth_})) {
  const auto even_share = [](int64_t whole, int64_t most) {
    return ceil_div(whole, ceil_div(whole, most));
  };
  width_ = taps > widest ? even_share(depth_, widest) : taps * even_share(channels, widest / taps);
  parts_.resize(ceil_div(depth_, width_));
  for (int64_t column = 0; column < depth_; ++column)
    parts_[(column % channels * taps + column / channels) / width_].push_back(column);
  sums_ = zeros({groups * std::ssize(parts_), width_, width_});
  rows_ = zeros({groups * std::ssize(parts_), kWaitingRows, width_});
}

void Moments::add(std::span<const float> row) {
  for (size_t i = 0; i < row.size(); ++i) {
    means_[i] += row[i];
    mean_squares_[i] += double{row[i]} * row[i];
  }
  const int64_t example =
      count_ < kExamples ? count_ : static_cast<int64_t>(mix(0, count_) % (count_ + 1));
  float* to = &rows_.as<float>()[waiting_ * width_];
  for (int64_t group = 0; group < groups_; ++group) {
    const float* from = &row[group * depth_];
    if (example < kExamples)
      std::copy_n(from, depth_, &examples_.as<float>()[(group * kExamples + example) * depth_]);
    for (const Dims& part : parts_) {
      for (size_t i = 0; i < part.size(); ++i) to[i] = from[part[i]];
      to += kWaitingRows * width_;
    }
  }
  ++count_;
  if (++waiting_ == kWaitingRows) flush();
}

void Moments::flush() {
  for (int64_t part = 0; part < rows_.shape()[0]; ++part) {
    const auto rows =
        rows_.as<float>().subspan(part * kWaitingRows * width_, kWaitingRows * width_);
    std::ranges::fill(rows.subspan(waiting_ * width_), 0.F);
  }
  sums_ = workshop_.add_squares(sums_, rows_);
  waiting_ = 0;
}

void Moments::finish() {
  if (waiting_ > 0) flush();
  rows_ = {};
  for (std::vector<double>* sums : {&means_, &mean_squares_}) {
    for (double& sum : *sums) sum /= static_cast<double>(std::max<int64_t>(count_, 1));
  }
}

double layer_error(Workshop& workshop, const Tensor& weights, const Tensor& rounded,
                   const Tensor& examples, const Tensor& coded) {
  const auto results = [&](const Tensor& w, const Tensor& x) {
    if (!x) return w;
    const int64_t groups = x.shape()[0];
    return workshop.product(w.reshaped({groups, w.shape()[0] / groups, w.shape()[1]}), x);
  };
  const Tensor expected = results(weights, examples);
  const Tensor found = results(rounded, coded ? coded : examples);
  double signal = 0, noise = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double y = expected.as<float>()[i], difference = found.as<float>()[i] - y;
    signal += y * y;
    noise += difference * difference;
  }
  return signal > 0 ? std::sqrt(noise / signal) : 0;
}

}  // namespace rabbet::tune
