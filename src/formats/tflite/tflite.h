// TFLite and circle files.
#pragma once

#include "formats/source.h"

namespace rabbet {

// True if the bytes start as a TFLite or circle file does.
bool is_tflite(std::span<const std::byte> bytes);

// Enters the model through `subgraph`.
std::shared_ptr<const Source> open_tflite(std::shared_ptr<const File> file,
                                          const SourceOptions& options, size_t subgraph = 0);

}  // namespace rabbet
