// With factor s, a channel's own rounding adds noise a * s^2 to the products that read it, and that
// of its weights adds b / s^2. The sum is least at s = (b / a)^(1/4), if the channel then still
// fits.
#include "tune/network/equalise.h"

#include "tune/network/rooms.h"

namespace rabbet::tune {
namespace {

constexpr double kLeastFactor = 0x1p-16;
// The share of the weights' noise that feeding errors forward leaves.
constexpr double kLeftOfWeightNoise = 0.3;
// The steps of the weights depend on the factors, so those are found several times.
constexpr int kRounds = 2;
// Scaling by a node must leave no more of the noise than this, and take off so much of the signal's
// power for each percent that it adds to the file.
constexpr double kMostLeftByNode = 0.8, kLeastTakenByNode = 2e-5;

class Equaliser {
 public:
  Equaliser(const Regions& regions, std::span<const Weights> layers, const Calibration& calibration,
            int bits, Labels& labels)
      : regions_(regions),
        layers_(layers),
        calibration_(calibration),
        bits_(bits),
        labels_(labels),
        least_(labels.size(), kLeastFactor),
        result_{.factors = std::vector<float>(labels.size(), 1)} {}

  Equalised run(Headroom headroom) {
    for (const Weights& each : layers_) weights_ += static_cast<double>(each.rows * each.depth);
    balance();  // For the importance, which the factors do not change.
    measure_ranges(headroom);
    find_least_factors();
    std::ranges::fill(result_.factors, 1);
    for (int round = 0; round < kRounds; ++round) balance();
    for (const Origin& origin : regions_.origins) {
      const bool needs_node =
          !regions_.is_made[origin.tensor] || !regions_.is_wanted[origin.tensor];
      if (needs_node && !is_worth_a_node(origin.tensor)) labels_.pin(origin.tensor);
    }
    for (int64_t label = 0; label < labels_.size(); ++label) {
      if (labels_.is_pinned(label)) result_.factors[label] = 1;
    }
    return std::move(result_);
  }

 private:
  // What a code must cover before any channel is scaled.
  struct Range {
    double magnitude() const { return std::max(-low, high); }

    double low = 0, high = 0;  // As seen.
    double ceiling = HUGE_VAL, room = 0, step = 0;
  };

  std::vector<double> gains_of(TensorId id) const {
    std::vector<double> gains = importance_of(result_, labels_.of(id));
    for (double& gain : gains) gain = std::sqrt(gain);
    return gains;
  }

  void measure_ranges(Headroom headroom) {
    for (const auto& [id, spread] : calibration_.spreads) {
      Range& range = ranges_[regions_.codes.find(id)];
      for (const Spread::Channel& channel : spread.channels) {
        range.low = std::min<double>(range.low, channel.low);
        range.high = std::max<double>(range.high, channel.high);
      }
    }
    for (const auto& [id, ceiling] : labels_.ceilings) {
      Range& range = ranges_[regions_.codes.find(id)];
      if (ceiling == 0) labels_.pin(id);
      if (range.magnitude() <= ceiling) range.ceiling = std::min(range.ceiling, ceiling);
    }
    for (const auto& [id, spread] : calibration_.spreads) {
      Range& range = ranges_[regions_.codes.find(id)];
      for (double& room : result_.rooms[id] = rooms_of(spread, gains_of(id), headroom, bits_)) {
        room = std::min(room, range.ceiling);
        range.room = std::max(range.room, room);
      }
      if (range.room > 0)
        range.step = std::ldexp(range.room * (range.high - range.low) / range.magnitude(), -bits_);
    }
  }

  void find_least_factors() {
    std::vector<double> ceilings(labels_.size(), HUGE_VAL);
    for (const auto& [id, ceiling] : labels_.ceilings) {
      for (const int64_t label : labels_.of(id))
        ceilings[label] = std::min(ceilings[label], ceiling);
    }
    for (const auto& [id, rooms] : result_.rooms) {
      const double whole = ranges_[regions_.codes.find(id)].room;
      const Dims labels = labels_.of(id);
      for (size_t c = 0; c < labels.size(); ++c) {
        const double top = std::min(whole, ceilings[labels[c]]);
        least_[labels[c]] =
            std::max(least_[labels[c]], rooms[c] > 0 && rooms[c] < top ? rooms[c] / top : 1);
      }
    }
  }

  void balance() {
    own_noise_.assign(labels_.size(), 0);
    weight_noise_.assign(labels_.size(), 0);
    result_.importance.assign(labels_.size(), 0);
    // From the last, so that a row counts as much as its results do.
    for (size_t i = layers_.size(); i-- > 0;) {
      const Weights& weights = layers_[i];
      if (weights.products.empty()) continue;
      const Tensor matrix = weights.matrix();
      for (const Product& product : weights.products) add_noise(weights, matrix, product);
    }
    for (int64_t label = 0; label < labels_.size(); ++label) {
      const double own = own_noise_[label];
      const double best = own > 0 ? std::pow(weight_noise_[label] / own, 0.25) : 0;
      result_.factors[label] =
          labels_.is_pinned(label) ? 1 : static_cast<float>(std::clamp(best, least_[label], 1.0));
    }
  }

  void add_noise(const Weights& weights, const Tensor& matrix, const Product& product) {
    const Dims labels = labels_.of(product.x);
    const std::span<const double> powers = calibration_.moments.at(product.node)->mean_squares();
    const int64_t depth = weights.depth, group_rows = weights.rows / product.groups;
    const double largest_code = weights.widths[0] == Width::coded_int4 ? 8 : 127;
    // For each column of each group.
    Dims column_labels;
    std::vector<float> factors;
    for (int64_t i = 0; i < std::ssize(powers); ++i) {
      const int64_t channel = weights.channel(product, i / depth * group_rows, i % depth);
      column_labels.push_back(labels[channel % labels.size()]);
      factors.push_back(result_.factors[column_labels.back()]);
    }
    std::vector<double> squares(powers.size()), squared_steps(product.groups);
    const std::vector<double> row_importance = importance_of(result_, labels_.of(product.y));
    for (int64_t row = 0; row < weights.rows; ++row) {
      const double importance = row_importance[row % row_importance.size()];
      const int64_t group = row / group_rows;
      const float* w = &matrix.as<float>()[row * depth];
      const float* factor = &factors[group * depth];
      double* sum = &squares[group * depth];
      float largest = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum[k] += importance * w[k] * w[k];
        const float scaled = __builtin_fabsf(w[k]) * factor[k];
        if (scaled > largest) largest = scaled;
      }
      squared_steps[group] += importance * std::pow(largest / largest_code, 2);
    }
    double signal = 0;
    for (size_t i = 0; i < powers.size(); ++i) signal += squares[i] * powers[i];
    if (!(signal > 0)) return;
    const Range& range = ranges_[regions_.codes.find(product.x)];
    const double step = range.step;
    // A row that meets one channel has a scale for that channel alone.
    const double left = product.channels == product.groups ? 0 : kLeftOfWeightNoise;
    for (size_t i = 0; i < powers.size(); ++i) {
      result_.importance[column_labels[i]] += squares[i] / signal;
      own_noise_[column_labels[i]] += step * step * squares[i] / signal;
      weight_noise_[column_labels[i]] += left * squared_steps[i / depth] * powers[i] / signal;
    }
  }

  bool is_worth_a_node(TensorId id) const {
    const Spread& spread = calibration_.spreads.at(id);
    double signal = 0, before = 0, after = 0;
    for (const Spread::Channel& channel : spread.channels) signal += channel.squares;
    for (const int64_t label : labels_.of(id)) {
      const double importance = regions_.is_wanted[id]
                                    ? result_.importance[label]
                                    : static_cast<double>(spread.values) / signal;
      before += importance;
      after += importance * std::pow(result_.factors[label], 2);
    }
    const double noise = std::pow(ranges_.at(regions_.codes.find(id)).step, 2) / 12;
    const double percent =
        100 * static_cast<double>(sizeof(float) * spread.channels.size()) / weights_;
    return after < kMostLeftByNode * before &&
           (before - after) * noise > kLeastTakenByNode * std::max(percent, 1.0);
  }

  const Regions& regions_;
  std::span<const Weights> layers_;
  const Calibration& calibration_;
  int bits_;
  double weights_ = 0;  // How many there are.
  Labels& labels_;
  std::map<TensorId, Range> ranges_;  // By the tensor that stands for a code.
  std::vector<double> least_, own_noise_, weight_noise_;
  Equalised result_;
};

}  // namespace

std::vector<double> importance_of(const Equalised& equalised, const Dims& labels) {
  std::vector<double> result;
  result.reserve(labels.size());
  for (const int64_t label : labels) result.push_back(equalised.importance[label]);
  if (std::ranges::count(result, 0.0) == std::ssize(result)) result.assign(labels.size(), 1);
  return result;
}

Equalised equalise(const Regions& regions, std::span<const Weights> layers,
                   const Calibration& calibration, Headroom headroom, int bits, Labels& labels) {
  return Equaliser(regions, layers, calibration, bits, labels).run(headroom);
}

}  // namespace rabbet::tune
