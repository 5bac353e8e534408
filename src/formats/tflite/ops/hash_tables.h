// Hash tables. They never change once they are filled, so they are constants of the model.
#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// Fills in the model's `tables` and `table_positions`.
void find_hash_tables(ModelDef& model);

}  // namespace rabbet::tflite
