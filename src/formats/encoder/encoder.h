// Hugging Face folders of the BERT design, with the inputs and outputs of optimum's ONNX export.
#pragma once

#include "formats/source.h"

namespace rabbet {

// Null if the "model_type" of its config.json is no encoder's.
std::shared_ptr<const Source> open_encoder_folder(const std::string& path,
                                                  const SourceOptions& options);

}  // namespace rabbet
