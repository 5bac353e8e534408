#include "tune/train/optimizer.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/gradient/sum.h"

namespace rabbet::tune {
namespace {

constexpr double kMeanDecay = 0.9, kSquareDecay = 0.999, kAdamEpsilon = 1e-8;
constexpr double kClipEpsilon = 1e-6;

bool is_adam(const TrainOptions& options) { return options.optimizer == "adamw"; }

}  // namespace

// Adam's corrections go into the rate and epsilon: m / c1 / (sqrt(v / c2) + e) is
// m sqrt(c2) / c1 / (sqrt(v) + e sqrt(c2)).
std::array<double, kSettings> settings_for(const Course& course, const Progress& progress,
                                           double rate) {
  const TrainOptions& options = course.options;
  const auto number = static_cast<double>(progress.updates + 1);
  const double root = std::sqrt(1 - std::pow(kSquareDecay, number));
  std::array<double, kSettings> settings{};
  settings[kRate] = is_adam(options) ? rate * root / (1 - std::pow(kMeanDecay, number)) : rate;
  settings[kEpsilon] = kAdamEpsilon * root;
  settings[kKept] = 1 - rate * options.weight_decay;
  settings[kUpdates] = progress.summed + 1 == options.accumulate ? 1 : 0;
  return settings;
}

std::vector<std::string_view> kept_tensors(const TrainOptions& options) {
  std::vector<std::string_view> names;
  if (is_adam(options)) names = {"mean", "mean_square"};
  if (options.momentum > 0) names = {"momentum"};
  if (options.accumulate > 1) names.emplace_back("sum");
  return names;
}

Optimizer::Optimizer(const Course& course, Value settings, std::span<const Value> state)
    : next(state.begin(), state.end()),
      options_(course.options),
      weights_(course.trained.size()),
      settings_(settings),
      state_(state),
      gradients_(weights_) {}

Value Optimizer::setting(Setting which, Value like) const {
  return cast(pick(settings_, 0, which), like.dtype());
}

// One comparison also keeps an element that is not finite out of the weights.
Value Optimizer::open_if(Setting which, Value gradient) const {
  const Value is_open =
      is_sound_ & (setting(kCounts, gradient) > 0) & (setting(which, gradient) > 0);
  return abs(gradient) < where(is_open, literal(gradient, HUGE_VAL), 0);
}

void Optimizer::take(size_t weight, Value gradient) {
  if (!gradient) return;
  if (options_.accumulate > 1) gradient = gradient + state_[state_.size() - weights_ + weight];
  gradients_[weight] = gradient;
  if (!options_.clip) update(weight, gradient, {});
}

Value Optimizer::finish() {
  Value squares = literal(settings_, 0);
  if (!options_.clip) return squares;
  settings_.builder().names = {"clip"};
  for (const Value g : gradients_) {
    if (g) squares = squares + cast(sum(g * g, iota(g.rank()), false), squares.dtype());
  }
  const Value norm = sqrt(squares) / static_cast<double>(options_.accumulate);
  is_sound_ = is_sound_ & (norm < HUGE_VAL);
  const Value factor = minimum(*options_.clip / (norm + kClipEpsilon), 1);
  for (size_t i = 0; i < weights_; ++i) {
    if (gradients_[i]) update(i, gradients_[i], cast(factor, gradients_[i].dtype()));
  }
  return norm;
}

void Optimizer::update(size_t weight, Value total, Value factor) {
  const Value w = state_[weight], rate = setting(kRate, w);
  const auto rows = sparse_rows(total);
  if (rows && !factor && state_.size() == weights_ && options_.weight_decay == 0) {
    // Only the rows that were looked up change. Adding minus zero keeps every bit.
    const Value steps = where(open_if(kUpdates, rows->values), rows->values * -rate, -0.0);
    next[weight] = emit(Scatter{Scatter::Kind::add}, {w, rows->indices, steps});
    return;
  }
  const auto kept = [&](size_t i) { return state_[i * weights_ + weight]; };
  const Value is_open = open_if(kUpdates, total);
  const auto set = [&](size_t i, Value value) {
    next[i * weights_ + weight] = where(is_open, value, kept(i));
  };
  Value g = scaled(total, 1 / static_cast<double>(options_.accumulate));
  if (factor) g = g * factor;
  if (is_adam(options_)) {
    const Value mean = kept(1) * kMeanDecay + g * (1 - kMeanDecay);
    const Value square = kept(2) * kSquareDecay + g * g * (1 - kSquareDecay);
    const Value decayed = options_.weight_decay > 0 ? w * setting(kKept, w) : w;
    set(0, decayed - rate * mean / (sqrt(square) + setting(kEpsilon, w)));
    set(1, mean);
    set(2, square);
  } else {
    if (options_.weight_decay > 0) g = g + w * options_.weight_decay;
    if (options_.momentum > 0) set(1, g = kept(1) * options_.momentum + g);
    set(0, w - rate * g);
  }
  if (options_.accumulate == 1) return;
  const size_t sum = state_.size() - weights_ + weight;
  next[sum] = where(is_open, 0, where(open_if(kCounts, total), total, state_[sum]));
}

}  // namespace rabbet::tune
