// The FlatBuffer that model makers attach under the name TFLITE_METADATA.
#pragma once

#include "formats/tflite/flat_table.h"

namespace rabbet::tflite {

// Its text, and the "mean" and "std" of the first input's pixels.
std::map<std::string, std::string> describe(const File& file, Bytes metadata);

// Where the lengths of the lists lie that tie labels and calibrations to the first output.
std::vector<const std::byte*> label_lists(const File& file, Bytes metadata);

}  // namespace rabbet::tflite
