// One code serves a whole tensor, so a weak channel uses few of its steps. Dividing each channel by
// a factor gives it more, at the price of coarser weights in the products that read it.
#pragma once

#include "tune/network/calibration.h"

namespace rabbet::tune {

struct Equalised {
  // By origin: for each channel, the magnitude that it is given room for.
  std::map<TensorId, std::vector<double>> rooms;
  // These two have an entry for each label.
  std::vector<float> factors;  // At most 1.
  // The relative squared error that a unit of noise adds to the products that read it.
  std::vector<double> importance;
};

// That of each label; or ones, if no product reads any of them.
std::vector<double> importance_of(const Equalised& equalised, const Dims& labels);

// Pins the labels that must not be scaled, or are not worth a node that scales them.
Equalised equalise(const Regions& regions, std::span<const Weights> layers,
                   const Calibration& calibration, Headroom headroom, int bits, Labels& labels);

}  // namespace rabbet::tune
