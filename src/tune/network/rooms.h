#pragma once

#include "tune/statistics.h"
#include "tune/subject.h"

namespace rabbet::tune {

// For each channel, the magnitude up to which a code of so many bits is to hold its values.
// `gains` says how strongly each is read, in any unit.
std::vector<double> rooms_of(const Spread& spread, std::span<const double> gains, Headroom headroom,
                             int bits);

}  // namespace rabbet::tune
