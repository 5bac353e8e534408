// A new last layer.
#pragma once

#include "formats/tflite/tuning/patch.h"
#include "formats/tuning.h"

namespace rabbet::tflite {

// As `Tuning::with_classes`, for the subgraph `entry`. Gives the names of the new weights.
std::vector<std::string> replace_head(Patch& patch, size_t entry, int64_t classes,
                                      const Tuning::Initializer& fresh);

}  // namespace rabbet::tflite
