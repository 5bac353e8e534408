#pragma once

#include "tune/train/course.h"

namespace rabbet::tune {

// Of a graph with its loss, before its Maps are fused.
// Fails if a trained weight reaches the loss, but has no gradient; or if none reaches it.
void check_gradients(const Graph& graph, const Course& course);

}  // namespace rabbet::tune
