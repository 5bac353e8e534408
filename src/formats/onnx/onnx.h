// The way in to the ONNX importer.
#pragma once

#include "formats/source.h"

namespace rabbet {

// `path` is where the file lies. Without one, weights in other files are refused.
std::shared_ptr<const Source> open_onnx(std::shared_ptr<const File> file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options);

}  // namespace rabbet
