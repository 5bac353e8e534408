// Language models whose files hold weights and settings, but no graph.
#pragma once

#include "formats/source.h"

namespace rabbet {

// Without a path, a model in several parts cannot be read.
std::shared_ptr<const Source> open_gguf(const std::shared_ptr<const File>& file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options);

// config.json and safetensors.
std::shared_ptr<const Source> open_hugging_face_folder(const std::string& path,
                                                       const SourceOptions& options);

}  // namespace rabbet
