// Most steps leave part of the arena idle, and their scratch can lie there.
#pragma once

#include "plan/plan.h"

namespace rabbet {

struct ScratchPlaces {
  std::vector<int64_t> offsets;  // For each step, from the start of the arena.
  int64_t extra_bytes = 0;       // How far they reach past its end.
};

// `sizes` has each step's aligned bytes.
ScratchPlaces place_scratch(const Plan& plan, std::span<const int64_t> sizes);

}  // namespace rabbet
