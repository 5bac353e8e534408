// The zip archive of labels and vocabularies that TFLite's metadata appends to a model.
#pragma once

#include "base/file.h"
#include "base/new_file.h"

namespace rabbet::tflite {

// Does nothing if `from` ends in no archive.
void append_archive(const File& from, NewFile& to);

}  // namespace rabbet::tflite
