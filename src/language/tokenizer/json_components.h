// The small components of a tokenizer.json. What is not understood is refused by name.
#pragma once

#include "formats/decoder/config.h"
#include "language/tokenizer/definition.h"

namespace rabbet::tokenizing {

// Each takes the file's whole object.
TextSteps read_normalizer(const decoder::Config& root);
TextSteps read_splitter(const decoder::Config& root);
Spelling read_spelling(const decoder::Config& root);
// The ids that the post-processor puts in front of a text.
Dims read_prompt_prefix(const decoder::Config& root);

std::string required_string(const decoder::Config& object, std::string_view key);
// Refuses any other, since a setting that we have not heard of may change the tokens.
void allow_settings(const decoder::Config& component,
                    std::initializer_list<std::string_view> known);

}  // namespace rabbet::tokenizing
