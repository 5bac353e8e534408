// With H the moments and e a row's errors, the row adds e H e' to the squared error of the results.
// For H = L' D L, with L lower triangular and ones on its diagonal, that is the sum over k of
// D[k] * (e[k] + sum of L[k,j] * e[j] for j < k)^2. So the inner sum is added to weight k before it
// is rounded. This is the method of GPTQ, in the form known as LDLQ.
#include "tune/rounding.h"

#include <cmath>

namespace rabbet::tune {
namespace {

constexpr int kLargestPair = 128;
// Of the diagonal's mean, added to it: unseen inputs also have the directions that the data lacks.
constexpr double kDamping = 0.01;

// So many rows are rounded side by side.
constexpr int64_t kLanes = 32;
using Quad = float __attribute__((vector_size(16)));
struct Lanes {
  static constexpr int kQuads = kLanes / 4;

  float get(int64_t lane) const { return quads[lane / 4][lane % 4]; }
  void set(int64_t lane, float value) { quads[lane / 4][lane % 4] = value; }
  void add(float factor, const Lanes& other) {
#pragma GCC unroll 8
    for (int i = 0; i < kQuads; ++i) quads[i] += factor * other.quads[i];
  }

  Quad quads[kQuads]{};
};

float nearest_code(float steps, float low, float high) {
  return nearest_whole(std::min(std::max(steps, low), high));
}

// The scale of some weights, of which each counts as much as its `importance`.
float best_scale(std::span<const float> weights, const float* importance, const Grid& grid) {
  float extreme = 0, pair = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (std::abs(weights[i]) > std::abs(extreme)) extreme = weights[i];
    if (grid.bounds_pairs && i % 2 == 1)
      pair = std::max(pair, std::abs(weights[i - 1] + weights[i]));
  }
  const auto low = static_cast<float>(grid.low), high = static_cast<float>(grid.high);
  float best = std::max(std::abs(extreme) / high, pair / kLargestPair);
  // With so many codes, clipping gains next to nothing.
  if (grid.high > 31 || !std::isnormal(best)) return best;

  // Each trial maps the extreme weight to about the end of the codes, and then fits the scale.
  const float end = grid.has_negative_scales || extreme < 0 ? low : high;
  constexpr float kOvershoots[] = {0.85F, 0.9F, 0.94F, 0.97F, 1,   1.03F,
                                   1.06F, 1.1F, 1.2F,  1.4F,  1.8F};
  float most_explained = 0;
  for (const float overshoot : kOvershoots) {
    const float inverse = end * overshoot / extreme;
    float cross = 0, squares = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      const float code = nearest_code(weights[i] * inverse, low, high);
      cross += importance[i] * code * weights[i];
      squares += importance[i] * code * code;
    }
    if (cross * cross <= most_explained * squares) continue;
    most_explained = cross * cross / squares;
    best = cross / squares;
  }
  return best;
}

float storable(float scale, const Grid& grid) {
  // Products of the first stay normal, and the second is the least float16.
  const float least = grid.scale_type == DType::f32 ? 0x1p-60F : 0x1p-24F;
  if (std::abs(scale) < least) return least;
  return static_cast<float>(scalar(scale, grid.scale_type).real);
}

// The columns of one part, in the order in which they are rounded, and L for that order.
struct Feedback {
  float at(int64_t k, int64_t j) const { return lower[k * pitch + j / kLanes].get(j % kLanes); }

  Dims columns;
  int64_t pitch;
  std::vector<Lanes> lower;
};

class Rounder {
 public:
  Rounder(const Tensor& weights, const Grid& grid, const RoundingInputs& inputs)
      : weights_(weights.as<float>()),
        grid_(grid),
        inputs_(inputs),
        depth_(weights.shape()[1]),
        block_(grid.block > 0 ? grid.block : depth_),
        groups_(inputs.moments ? inputs.moments->groups() : 1),
        group_rows_(weights.shape()[0] / groups_),
        importance_(groups_ * depth_, 1),
        result_{Tensor(DType::i8, weights.shape()),
                Tensor(DType::f32, {weights.shape()[0], depth_ / block_})} {
    std::ranges::fill(result_.codes.as<int8_t>(), 0);
    if (inputs.moments) weigh_columns();
  }

  Rounded run(Workshop& workshop) {
    const int64_t rows = groups_ * group_rows_, tiles = ceil_div(group_rows_, kLanes);
    workshop.in_parallel(ceil_div(rows, kLanes), [&](int64_t tile) {
      for (int64_t row = tile * kLanes; row < std::min(rows, (tile + 1) * kLanes); ++row)
        scale_row(row);
    });
    if (!inputs_.moments) return result_;

    const int64_t parts = std::ssize(inputs_.moments->parts());
    std::vector<Feedback> feedback(groups_ * parts);
    workshop.in_parallel(groups_ * parts,
                         [&](int64_t i) { feedback[i] = factor(i / parts, i % parts); });
    workshop.in_parallel(groups_ * tiles, [&](int64_t task) {
      const int64_t group = task / tiles, first = task % tiles * kLanes;
      for (int64_t part = 0; part < parts; ++part) {
        round_tile(feedback[group * parts + part], group * group_rows_ + first,
                   std::min(kLanes, group_rows_ - first));
      }
    });
    return result_;
  }

 private:
  double divisor(int64_t group, int64_t column) const {
    return inputs_.divisors.empty() ? 1 : inputs_.divisors[group * depth_ + column];
  }

  // H's damped diagonal, in units of its mean in each group.
  void weigh_columns() {
    for (int64_t group = 0; group < groups_; ++group) {
      const auto power = [&](int64_t k) {
        return inputs_.moments->mean_squares()[group * depth_ + k] / std::pow(divisor(group, k), 2);
      };
      double mean = 0;
      for (int64_t k = 0; k < depth_; ++k) mean += power(k) / static_cast<double>(depth_);
      units_.push_back(mean > 0 && mean < 1e30 ? 1 / mean : 0);
      for (int64_t k = 0; k < depth_; ++k)
        importance_[group * depth_ + k] = static_cast<float>(power(k) * units_[group] + kDamping);
    }
  }

  // Without moments, it also rounds the row.
  void scale_row(int64_t row) {
    for (int64_t first = 0; first < depth_; first += block_) {
      const int64_t at = row * depth_ + first;
      float scale = best_scale(weights_.subspan(at, block_),
                               &importance_[row / group_rows_ * depth_ + first], grid_);
      if (!inputs_.least_scales.empty()) scale = std::max(scale, inputs_.least_scales[row]);
      result_.scales.as<float>()[at / block_] = scale = storable(scale, grid_);
      for (int64_t k = first; !inputs_.moments && k < first + block_; ++k)
        round_one(row, k, weights_[row * depth_ + k], scale);
    }
    if (inputs_.moments || inputs_.taps == 0) return;
    const int64_t channels = inputs_.taps > 1 ? depth_ / inputs_.taps : 1;
    for (int64_t channel = 0; channel < channels; ++channel) cancel_errors(row, channel, channels);
  }

  // Moves the codes that are nearest to a tie, until the errors of these columns sum to half a
  // step.
  void cancel_errors(int64_t row, int64_t first, int64_t stride) {
    const float inverse = 1 / result_.scales.as<float>()[row];
    const float* weights = &weights_[row * depth_];
    int8_t* codes = &result_.codes.as<int8_t>()[row * depth_];
    const auto error = [&](int64_t k) {
      return weights[k] * inverse - static_cast<float>(codes[k]);
    };
    float sum = 0;
    for (int64_t k = first; k < depth_; k += stride) sum += error(k);
    const int step = sum > 0 ? 1 : -1, end = sum > 0 ? grid_.high : grid_.low;
    for (auto moves = static_cast<int64_t>(nearest_whole(std::abs(sum))); moves > 0; --moves) {
      int64_t best = -1;
      float largest = 0;
      for (int64_t k = first; k < depth_; k += stride) {
        const float gain = error(k) * static_cast<float>(step);
        if (gain <= largest || codes[k] == end) continue;
        largest = gain;
        best = k;
      }
      if (best < 0) return;
      codes[best] = static_cast<int8_t>(codes[best] + step);
    }
  }

  // Gives the value that was stored.
  float round_one(int64_t row, int64_t column, float wanted, float scale) {
    int8_t* codes = &result_.codes.as<int8_t>()[row * depth_];
    // It is 0 until it has been rounded.
    const int other = grid_.bounds_pairs && (column ^ 1) < depth_ ? codes[column ^ 1] : 0;
    const float code =
        nearest_code(wanted / scale, static_cast<float>(std::max(grid_.low, -kLargestPair - other)),
                     static_cast<float>(std::min(grid_.high, kLargestPair - other)));
    codes[column] = static_cast<int8_t>(code);
    return code * scale;
  }

  // The strongest inputs come first, since the last weights have none left to make up for them.
  Feedback factor(int64_t group, int64_t part) const {
    const Moments& moments = *inputs_.moments;
    const Dims& columns = moments.parts()[part];
    const float* importance = &importance_[group * depth_];
    const int64_t n = std::ssize(columns);
    Dims order = iota(n);
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-importance[columns[i]], i); });
    Feedback feedback{permuted(columns, order), ceil_div(n, kLanes)};
    std::vector<Lanes>& h = feedback.lower;
    const int64_t pitch = feedback.pitch;
    h.resize(n * pitch);
    // Few rows show correlations that are only chance, so those count for less.
    const double trust = units_[group] / static_cast<double>(moments.count() + n);
    for (int64_t i = 0; i < n; ++i) {
      const double scale = trust / divisor(group, feedback.columns[i]);
      for (int64_t j = 0; j < i && trust > 0; ++j) {
        const double sum = moments.sum(group, part, order[i], order[j]);
        if (!std::isfinite(sum)) continue;
        h[i * pitch + j / kLanes].set(
            j % kLanes, static_cast<float>(sum * scale / divisor(group, feedback.columns[j])));
      }
      h[i * pitch + i / kLanes].set(i % kLanes, importance[feedback.columns[i]]);
    }
    for (int64_t k = n - 1; k > 0; --k) {
      const float pivot = std::max(feedback.at(k, k), float{kDamping});
      for (int64_t i = 0; i < k; ++i) {
        const float share = feedback.at(k, i) / pivot;
        for (int64_t j = 0; j <= i / kLanes; ++j) h[i * pitch + j].add(-share, h[k * pitch + j]);
      }
      for (int64_t j = 0; j < pitch; ++j) {
        Lanes divided;
        divided.add(1 / pivot, h[k * pitch + j]);
        h[k * pitch + j] = divided;
      }
    }
    return feedback;
  }

  void round_tile(const Feedback& feedback, int64_t first_row, int64_t rows) {
    std::vector<Lanes> errors(feedback.columns.size());
    const int64_t blocks = depth_ / block_;
    for (int64_t k = 0; k < std::ssize(errors); ++k) {
      Lanes sum;
      const auto* factors = reinterpret_cast<const float*>(&feedback.lower[k * feedback.pitch]);
      for (int64_t j = 0; j < k; ++j) sum.add(factors[j], errors[j]);
      errors[k] = sum;
      const int64_t column = feedback.columns[k], block = column / block_;
      for (int64_t lane = 0; lane < rows; ++lane) {
        const int64_t row = first_row + lane;
        const float weight = weights_[row * depth_ + column];
        const float scale = result_.scales.as<float>()[row * blocks + block];
        errors[k].set(lane, weight - round_one(row, column, weight + errors[k].get(lane), scale));
      }
    }
  }

  std::span<const float> weights_;
  const Grid& grid_;
  const RoundingInputs& inputs_;
  int64_t depth_, block_, groups_, group_rows_;
  std::vector<float> importance_;
  std::vector<double> units_;
  Rounded result_;
};

}  // namespace

Tensor Rounded::decoded() const {
  Tensor values(DType::f32, codes.shape());
  const int64_t block = codes.size() / scales.size();
  for (int64_t b = 0; b < scales.size(); ++b) {
    for (int64_t i = b * block; i < (b + 1) * block; ++i)
      values.as<float>()[i] = static_cast<float>(codes.as<int8_t>()[i]) * scales.as<float>()[b];
  }
  return values;
}

Rounded round_weights(Workshop& workshop, const Tensor& weights, const Grid& grid,
                      const RoundingInputs& inputs) {
  return Rounder(weights, grid, inputs).run(workshop);
}

}  // namespace rabbet::tune
