// A language model as the quantizer's subject. Whatever its files, it becomes one GGUF file.
#pragma once

#include "tune/subject.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// `source` is the model at `path`. Null if that is no language model.
std::unique_ptr<Subject> open_language_model(Workshop& workshop, const Source& source,
                                             const std::string& path, const std::string& target);

}  // namespace rabbet::tune
