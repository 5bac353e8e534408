// Resource variables, and the first value of all state.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// Fills in the model's `state` and `resources`.
void find_state(ModelDef& model);

}  // namespace rabbet::tflite
