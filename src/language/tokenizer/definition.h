// What a tokenizer's files say, whatever their format.
#pragma once

#include <optional>

#include "base/file.h"
#include "language/tokenizer/added_tokens.h"
#include "language/tokenizer/bpe.h"
#include "language/tokenizer/chat_settings.h"

namespace rabbet::tokenizing {

// How tokens become text.
struct Spelling {
  bool byte_alphabet = false;
  bool byte_tokens = false;
  std::string space_mark;  // Empty if a space is a space.
  bool drops_first_space = false;
  bool spaces_between = false;
};

// A text goes through the members in their order.
struct Definition {
  AddedTokens raw_tokens;
  TextSteps normalizer;
  AddedTokens normalized_tokens;
  TextSteps splitter;
  Bpe bpe;
  Vocabulary vocabulary;
  Spelling spelling;

  std::vector<int32_t> prompt_prefix, end_tokens;
  ChatSettings chat_settings;
};

// Empty if the file has no tokenizer.
std::optional<Definition> read_gguf(const std::shared_ptr<const File>& file);
// From a tokenizer.json, and its tokenizer_config.json if that is not null.
Definition read_json(const File& file, const File* settings);

}  // namespace rabbet::tokenizing
