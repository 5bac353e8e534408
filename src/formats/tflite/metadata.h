// The FlatBuffer that model makers attach under the name TFLITE_METADATA.
#pragma once

#include "formats/tflite/flat_table.h"

namespace rabbet::tflite {

// Its text, and the "mean" and "std" of the first input's pixels.
std::map<std::string, std::string> describe(const File& file, Bytes metadata);

}  // namespace rabbet::tflite
