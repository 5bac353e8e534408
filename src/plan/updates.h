#pragma once

#include "plan/plan.h"

namespace rabbet {

// The first step in whose turn an input may be replaced, or else the number of steps. From there on
// a run must not be cancelled.
size_t first_replacement(const Plan& plan);

}  // namespace rabbet
