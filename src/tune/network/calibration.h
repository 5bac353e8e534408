#pragma once

#include "tune/network/labels.h"
#include "tune/network/samples.h"
#include "tune/statistics.h"

namespace rabbet::tune {

// What the samples show of a network.
struct Calibration {
  std::map<int64_t, std::shared_ptr<Moments>> moments;  // By a product's node.
  std::map<TensorId, Spread> spreads;                   // By an origin's tensor.
};

// Without `labels` activations stay float, and there are no origins.
Calibration calibrate(Workshop& workshop, const Source& source, const Survey& survey,
                      const Samples& samples, std::span<const Weights> layers,
                      std::span<const Origin> origins = {}, const Labels* labels = nullptr);

}  // namespace rabbet::tune
