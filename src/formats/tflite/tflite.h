// TFLite and circle files.
#pragma once

#include "formats/source.h"

namespace rabbet {

// Enters the model through `subgraph`.
std::shared_ptr<const Source> open_tflite(std::shared_ptr<const File> file,
                                          const SourceOptions& options, size_t subgraph = 0);

}  // namespace rabbet
