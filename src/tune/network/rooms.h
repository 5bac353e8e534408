#pragma once

#include "tune/statistics.h"
#include "tune/subject.h"

namespace rabbet::tune {

// For each channel, the magnitude up to which a code of so many bits is to hold its values.
std::vector<double> rooms_of(const Spread& spread, Headroom headroom, int bits);

}  // namespace rabbet::tune
