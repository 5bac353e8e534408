// The way in to language models that were exported to ONNX with a cache: by onnxruntime-genai's
// builder, or by optimum.
#pragma once

#include "formats/source.h"

namespace rabbet {

// The signatures are those of decoder/language_source.h.
std::shared_ptr<const Source> open_exported_decoder(const std::string& folder,
                                                    const SourceOptions& options);

}  // namespace rabbet
