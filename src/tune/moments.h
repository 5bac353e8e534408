#pragma once

#include "tune/workshop.h"

namespace rabbet::tune {

// What a product's weights are multiplied by: the sums of its input rows and of their outer
// products, and a few of the rows. Its memory does not grow with their number.
class Moments {
 public:
  // A row is [groups, taps, channels], and each group meets its own share of the weights' rows.
  // Outer products are kept within parts of at most `widest` columns, which hold neighbouring
  // channels with all their taps.
  Moments(Workshop& workshop, int64_t groups, int64_t taps, int64_t channels, int64_t widest);

  void add(std::span<const float> row);
  // What follows may be read after this.
  void finish();

  int64_t groups() const { return groups_; }
  int64_t depth() const { return depth_; }  // The columns of a group.
  int64_t count() const { return count_; }
  // These two have an entry for each column of each group.
  std::span<const double> means() const { return means_; }
  std::span<const double> mean_squares() const { return mean_squares_; }
  // The columns of each of a group's parts.
  const std::vector<Dims>& parts() const { return parts_; }
  // The sum of the products of a part's i-th and j-th columns.
  float sum(int64_t group, int64_t part, int64_t i, int64_t j) const {
    return sums_.as<float>()[((group * std::ssize(parts_) + part) * width_ + i) * width_ + j];
  }
  // float32[groups, n, depth]: rows that were drawn evenly from all.
  const Tensor& examples() const { return examples_; }

 private:
  void flush();

  Workshop& workshop_;
  int64_t groups_, depth_, width_, count_ = 0, waiting_ = 0;
  std::vector<Dims> parts_;
  std::vector<double> means_, mean_squares_;
  Tensor sums_, rows_, examples_;
};

// |rounded coded' - weights examples'| / |weights examples'|, where the weights are [rows, depth],
// and `coded` is the examples as the quantized layer sees them. Without any, that of the weights.
double layer_error(Workshop& workshop, const Tensor& weights, const Tensor& rounded,
                   const Tensor& examples = {}, const Tensor& coded = {});

}  // namespace rabbet::tune
