// A layer's weights at one width, and what that does to its results.
#pragma once

#include "tune/network/codes.h"

namespace rabbet::tune {

struct Narrowed {
  Edition::Tensor weights;
  // For each product: its bias, less the mean of the error that rounding adds. It may be empty.
  std::vector<std::vector<double>> biases;
  double error = 0;
};

// `codes` is null if activations stay float. The width is not Width::source.
Narrowed narrow(Workshop& workshop, const Writer::Traits& traits, const Weights& weights,
                Width width, const Calibration& calibration, const Codes* codes);

}  // namespace rabbet::tune
