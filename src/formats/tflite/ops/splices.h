// Converters write `t[i] = row` as the concatenation of t[:i], the row and t[i + 1:]. Lowered as
// one, that is a Scatter, which has one plan for every i and can work in place.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// Lets each concatenation of that form absorb its two slices.
void find_splices(SubgraphDef& graph);

}  // namespace rabbet::tflite
