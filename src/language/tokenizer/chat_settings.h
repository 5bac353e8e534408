// A model's chat templates, and the tokens that they know by name.
#pragma once

#include "formats/decoder/model_folder.h"
#include "formats/document.h"
#include "formats/gguf/parse.h"
#include "language/tokenizer/vocabulary.h"

namespace rabbet::tokenizing {

// By "chat_template", "chat_template.NAME", "bos_token" and the like. Most uses of a model need
// none of them, so a value of another type is left out, and no error.
using ChatSettings = std::map<std::string, std::string>;

ChatSettings read_chat_settings(const gguf::Metadata& metadata, const Vocabulary& vocabulary);
// From a tokenizer_config.json or a special_tokens_map.json.
ChatSettings read_chat_settings(const Document& settings);
// Adds what the folder's other files say to the `settings` of its tokenizer_config.json.
void add_chat_files(const decoder::ModelFolder& folder, ChatSettings& settings);

}  // namespace rabbet::tokenizing
