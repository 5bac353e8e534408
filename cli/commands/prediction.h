// What `rabbet run` gets from one run, as JSON and as text.
#pragma once

#include <rabbet/rabbet.hpp>

#include "base/json.h"
#include "io/labels.h"

namespace rabbet::cli {

struct Prediction {
  std::vector<Tensor> outputs;  // In the model's order.
  std::vector<TopClass> top;    // Empty without labels.
  std::optional<int64_t> rows;  // Of the table that was fed, if any.
};

// `object` with one more member: "top" if there are labels, or else "outputs".
Json with_prediction(Json object, const Prediction& prediction, const Model& model);
void print_prediction(const Prediction& prediction, const Model& model);

}  // namespace rabbet::cli
