#pragma once

#include "ir/value_ops.h"
#include "tune/train/course.h"

namespace rabbet::tune {

constexpr int64_t kSkippedLabel = -100;

// What goes into a last Softmax over the last axis, in y's shape; or else y.
Value before_softmax(Value y);

// The outputs of a graph with its loss.
enum LossOutput : uint8_t {
  kRowLosses,  // Their sum is the loss. A label that is out of range gives NaN.
  kRowHits,    // 1 where the label has the largest logit.
  kFirstCheck  // If any of these booleans is false, the run is going to fail.
};

// Of a graph as Forward makes it. A device goes on after an index that is out of range, so it needs
// `checks`.
Graph with_loss(const Graph& graph, const Course& course, bool checks);

}  // namespace rabbet::tune
