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

// The first byte of a part of a text, and the one after its last.
using TextRange = std::pair<size_t, size_t>;

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // From left to right, adds the longest token at each place to `ids`, and visits the text between
  // them. A control token does not count if it touches one of the `plain` ranges, which are in
  // order.
  void split(Piece piece, std::span<const TextRange> plain, std::vector<int32_t>& ids,
             const PieceVisit& visit) const;
  bool has_control() const { return has_control_; }
  std::span<const AddedToken> all() const { return tokens_; }

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // In the order of their texts.
  std::bitset<256> first_bytes_;
  bool has_control_ = false;
  std::optional<Pattern> word_character_;  // If a token needs it.
};

}  // namespace rabbet::tokenizing
