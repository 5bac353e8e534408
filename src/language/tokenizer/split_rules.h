// What the names in GGUF's `tokenizer.ggml.pre` stand for: the settings in the tokenizer.json of
// the models that have them.
#pragma once

#include <optional>

#include "language/tokenizer/text_steps.h"

namespace rabbet::tokenizing {

struct SplitRule {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;  // Each splits the pieces of the one before.
  bool whole_words = false;
  // Where the file does not say.
  bool nfc = false;
  bool adds_bos = false;
};

// Refuses a name that it does not know.
SplitRule split_rule(std::string_view name);
// The first with the same patterns and `whole_words`.
std::optional<SplitRule> split_rule_like(const SplitRule& wanted);

}  // namespace rabbet::tokenizing
