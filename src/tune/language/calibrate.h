#pragma once

#include "tune/language/matrix.h"
#include "tune/language/texts.h"

namespace rabbet::tune {

// As `input_ids`.
Tensor ids_of(const TokenWindow& window);

// Runs the windows through one layer at a time, evens out its channels, and rounds its matrices to
// `width` for the inputs that they meet. It changes the model's norms and biases to match.
void calibrate_layers(Workshop& workshop, FloatModel& model, Matrices& matrices,
                      std::span<const TokenWindow> windows, Width width);

}  // namespace rabbet::tune
