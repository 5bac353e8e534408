// Writes a TFLite or circle file again, with some tensors as integers.
#pragma once

#include "formats/tflite/model.h"
#include "formats/writer.h"

namespace rabbet::tflite {

// `entry` becomes the listing's main graph.
std::unique_ptr<Writer> make_writer(const SubgraphDef& entry);

}  // namespace rabbet::tflite
