// What planning decides once for all the shapes that a graph holds for.
#pragma once

#include <map>

#include "ir/formulas.h"
#include "plan/plan.h"

namespace rabbet {

// A Place whose numbers may vary.
struct Spot {
  Place::Space space = Place::Space::none;
  int64_t root = 0;
  Extent offset;
  Extents strides;
};

// Stages, always in an order in which they can run. Moves stay among them, to carry dependencies,
// until `fold_copies`.
using Stages = std::vector<Stage>;

struct Precedent;

struct Draft {
  Graph graph;  // As Plan's.
  std::vector<Spot> places;
  std::vector<Extent> buffer_bytes;
  Stages stages;

  int64_t kin = 0;  // As Plan's.
  // For each value, the first one that always has its type.
  std::vector<ValueId> typed_like;
  // By class of size. A plan starts from what an earlier one has chosen.
  mutable std::map<int, std::shared_ptr<const Precedent>> precedents;
};

// Ends its making, while its extents can still be read.
void seal(Draft& draft);

// With one step for each stage, and buffers that have only their sizes.
Plan plan_at(const Draft& draft, const Valuation& valuation);

}  // namespace rabbet
