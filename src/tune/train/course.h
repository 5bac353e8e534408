// What is trained, and how: all that stays the same from step to step.
#pragma once

#include <rabbet/train.hpp>

#include "formats/tuning.h"

namespace rabbet::tune {

// A weight is held as float32 or float64, with its axes in the order in which they are read.
struct Trained {
  size_t position;  // Among the tuning's weights.
  Type held;
  Dims order;
};

struct Course {
  // Fails if an option is out of range, or a pattern matches nothing.
  Course(std::shared_ptr<const Source> model, const TrainOptions& options);

  const NamedWeight& weight(size_t i) const { return tuning->weights[trained[i].position]; }
  bool has_labels() const { return options.loss == "cross_entropy"; }

  TrainOptions options;
  std::shared_ptr<const Source> source;  // With its new layers.
  std::unique_ptr<Tuning> tuning;
  std::vector<Trained> trained;
  DType real = DType::f32;  // Of the loss and the settings.
};

void check_learning_rate(double rate);

}  // namespace rabbet::tune
