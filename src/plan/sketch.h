// A plan in the making, whose numbers may vary.
#pragma once

#include "plan/plan.h"

namespace rabbet {

// As Place.
struct Spot {
  Place::Space space = Place::Space::none;
  int64_t root = 0;
  Extent offset;
  Extents strides;
};

struct Sketch {
  Graph graph;
  std::vector<Spot> places;
  std::vector<Extent> buffer_bytes;
  // Always in an order in which they can run. Moves stay among them, to carry dependencies, until
  // `fold_copies`.
  Stages stages;
};

}  // namespace rabbet
