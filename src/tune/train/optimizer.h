// The optimizers, as PyTorch has them.
#pragma once

#include "ir/value_ops.h"
#include "tune/train/course.h"

namespace rabbet::tune {

// The numbers that change from step to step.
enum Setting : uint8_t {
  kShare,  // Of one label, or one element, in the loss.
  kRate,
  kEpsilon,
  kKept,     // What decay leaves of a weight.
  kCounts,   // With 0, the step changes nothing.
  kUpdates,  // With 0, its gradients are only summed.
  kSettings
};

struct Progress {
  int64_t steps = 0, updates = 0;
  int64_t summed = 0;  // The steps since the last update.
};

// For the next step, but for kShare and kCounts.
std::array<double, kSettings> settings_for(const Course& course, const Progress& progress,
                                           double rate);

// What is kept for each weight, in the order of the state.
std::vector<std::string_view> kept_tensors(const TrainOptions& options);

// Gives the state its next values.
class Optimizer {
 public:
  Optimizer(const Course& course, Value settings, std::span<const Value> state);

  // Nothing changes unless the scalar `is_sound` is true.
  void start(Value is_sound) { is_sound_ = is_sound; }
  // An absent gradient leaves its weight as it is.
  void take(size_t weight, Value gradient);
  // Gives the norm that was clipped, or 0.
  Value finish();

  std::vector<Value> next;

 private:
  Value setting(Setting which, Value like) const;
  Value open_if(Setting which, Value gradient) const;
  // `total` sums the gradients since the last update. The clipping `factor` may be absent.
  void update(size_t weight, Value total, Value factor);

  const TrainOptions& options_;
  size_t weights_;
  Value settings_, is_sound_;
  std::span<const Value> state_;
  std::vector<Value> gradients_;
};

}  // namespace rabbet::tune
