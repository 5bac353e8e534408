// What planning decides once for all the shapes that a graph holds for.
#pragma once

#include <map>

#include "ir/formulas.h"
#include "plan/sketch.h"

namespace rabbet {

struct Precedent;

// A run pushes it out of the cache, so it is a plan to copy and a few flat lists of what differs.
class Draft {
 public:
  // While its extents can still be read. It must have no moves left.
  Draft(Sketch sketch, Dims replaced);

  // With one step for each stage, and buffers that have sizes and lifetimes.
  Plan at(const Valuation& valuation) const;

  // By class of size. A plan starts from what an earlier one has chosen.
  mutable std::map<int, std::shared_ptr<const Precedent>> precedents;

 private:
  struct Typed {
    Form form;
    std::vector<ValueId> values;
  };
  struct Placed {
    static constexpr int32_t kOffset = -1;
    ValueId value;
    int32_t axis;  // Of its stride.
    Extent number;
  };

  void take_values(Graph graph);
  void take_places(std::span<const Spot> spots);
  void take_stages(Stages stages);
  Plan copy() const;

  Plan plan_;
  std::vector<Typed> types_;
  std::vector<Placed> places_;
  std::vector<Extent> buffer_bytes_;
  std::vector<size_t> steps_;  // Those whose primitive varies.
};

}  // namespace rabbet
