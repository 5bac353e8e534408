// Non-maximum suppression. Two boxes overlap by area(intersection) / area(union).
#pragma once

#include "ir/builder.h"

namespace rabbet {

// Two opposite corners, in either order.
struct CornerBox {
  float y1, x1, y2, x2;
};

// 0 if either box has no area.
float intersection_over_union(const CornerBox& a, const CornerBox& b);

// Takes the boxes that score above `min_score`, best first and the earlier of equals first, and
// keeps each one that overlaps no kept box by more than `max_overlap`. Gives their positions.
Dims suppress(std::span<const CornerBox> boxes, std::span<const float> scores, int64_t max_kept,
              float max_overlap, float min_score);

// The same as a step of a graph, which ends a segment. boxes[B,N,4] and scores[B,classes,N] are
// float32, and the limits are scalars of `suppress`'s types. Gives rows of (batch, class, box).
Value suppress_each_class(Value boxes, Value scores, Value max_kept, Value max_overlap,
                          Value min_score);

}  // namespace rabbet
