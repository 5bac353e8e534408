// Tokens that are found in a text as a whole, before it is split into words.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>

#include "language/tokenizer/text_steps.h"

namespace rabbet::tokenizing {

struct AddedToken {
  std::string text;
  int32_t id;
  bool is_control = false;
  bool single_word = false;                        // Not found within a word.
  bool strips_left = false, strips_right = false;  // Takes the white space beside it.
};

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // From left to right, adds the longest token at each place to `ids`, and visits the text between
  // them. Control tokens count only with `special`.
  void split(Piece piece, bool special, std::vector<int32_t>& ids, const PieceVisit& visit) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // In the order of their texts.
  std::bitset<256> first_bytes_;
  std::optional<Pattern> word_character_;  // If a token needs it.
};

}  // namespace rabbet::tokenizing
