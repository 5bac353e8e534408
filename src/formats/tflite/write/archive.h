// The zip archive of labels and vocabularies that TFLite's metadata appends to a model.
#pragma once

#include "base/file.h"
#include "base/new_file.h"

namespace rabbet::tflite {

// Copies the archive that `from` ends in, if any. Before that it calls `prepare`, which may be
// empty, with the size of all else in `from`.
void append_archive(const File& from, NewFile& to,
                    const std::function<void(int64_t)>& prepare = {});

}  // namespace rabbet::tflite
