// A plan of whole-tensor steps, seen as rows that flow from step to step through root buffers.
#pragma once

#include "plan/target.h"

namespace rabbet {

class RowFlow {
 public:
  // The plan's buffers, and then its outputs.
  struct Root {
    int64_t bytes = 0, first = 0, last = 0;
    int64_t images = 0, height = 0;
    bool rolls = false;  // Every step takes it row by row, so it could be a ring.

    int64_t row_bytes() const { return bytes / images / height; }
  };

  struct Read {
    int64_t root;
    RowUse use;
  };

  // A step.
  struct StepLink {
    int64_t images = 0, height = 0, width = 0;
    int64_t granule = 0;  // 0 if it cannot run band by band.
    std::vector<Read> reads;
    std::vector<int64_t> writes;
    int64_t live_bytes = 0;   // Of the arena, while it runs.
    int64_t dying_bytes = 0;  // The part of those that no later step needs.
    int64_t moved_bytes = 0;  // Of all the operands and results that are not constant.
  };

  // Needs lifetimes.
  RowFlow(const Plan& plan, const Target& target);

  // Target::cost, remembered.
  Cost cost(int64_t step, int64_t rows) const;

  std::vector<Root> roots;
  std::vector<StepLink> links;
  int64_t threads;
  Cache cache;

 private:
  void link(int64_t step);

  const Plan& plan_;
  const Target& target_;
  mutable std::vector<std::vector<std::pair<int64_t, Cost>>> costs_;
};

}  // namespace rabbet
