// What one plan has found by searching, for the next of its draft to start from. None of it can
// change a result.
#pragma once

#include <vector>

#include "plan/leg.h"

namespace rabbet {

struct Precedent {
  std::vector<Leg> legs;          // Its route; empty if no bands were looked for.
  std::vector<int32_t> stacking;  // Its buffers, from the lowest address up.
  double waste = 0;               // How far its arena was above the bound, as a share of that.
};

}  // namespace rabbet
