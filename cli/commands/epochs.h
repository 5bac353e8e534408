// Which examples each step of `rabbet train` takes. All follows from the seed and the step's
// number, so that a run can resume from a checkpoint.
#pragma once

#include "commands/dataset.h"

namespace rabbet::cli {

class Epochs {
 public:
  // The model takes only multiples of `unit` examples.
  Epochs(const Dataset& data, double held_out_share, int64_t batch, int64_t unit, uint64_t seed);

  int64_t training_size() const { return std::ssize(training_); }
  int64_t held_out_size() const { return std::ssize(held_out_); }
  int64_t steps_each() const { return batches_in(training_); }
  int64_t held_out_batches() const { return batches_in(held_out_); }

  // `step` counts from the start of the first epoch.
  Examples training_batch(int64_t step);
  Examples held_out_batch(int64_t index) const { return batch_of(held_out_, index); }

 private:
  void hold_out(int64_t count);
  // How many of them are used. Only labels can be skipped, so mse drops what would need padding.
  int64_t usable(std::span<const int64_t> examples) const;
  int64_t batches_in(std::span<const int64_t> examples) const;
  Examples batch_of(std::span<const int64_t> examples, int64_t index) const;

  const Dataset& data_;
  int64_t batch_, unit_;
  uint64_t seed_;
  std::vector<int64_t> training_, held_out_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;  // Of `training_`, in that epoch.
};

}  // namespace rabbet::cli
