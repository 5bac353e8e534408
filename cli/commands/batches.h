// Runs a table a few rows at a time.
#pragma once

#include "commands/inputs.h"

namespace rabbet::cli {

// It shares the memory of `array`, which has at least one row.
Tensor some_rows(const Tensor& array, int64_t first, int64_t count);

// The outputs in the model's order, as if from one run. With a `batch` of 0 all rows go in at once,
// since they may depend on each other, unless the model takes only one.
std::vector<Tensor> run_in_batches(const Model& model, const Inputs& inputs, int64_t batch);

}  // namespace rabbet::cli
