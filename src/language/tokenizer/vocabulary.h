#pragma once

#include <bitset>
#include <optional>

#include "language/tokenizer/hash_index.h"
#include "language/tokenizer/string_list.h"

namespace rabbet::tokenizing {

enum class TokenKind : uint8_t {
  normal,
  byte,     // Such as "<0x0A>", for a character that has no token.
  literal,  // Found in the text as a whole, and so not spelled in the byte alphabet.
  control,  // The same, but only on request. No merge gives it.
  unused,
};

// The tokens, spelled as their file spells them.
class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(StringList texts, std::vector<TokenKind> kinds);

  int32_t size() const { return kinds_.size(); }
  std::string_view text(int32_t id) const { return texts_[id]; }
  TokenKind kind(int32_t id) const { return kinds_[id]; }
  // kNone if no token has this text.
  int32_t find(std::string_view text) const;
  // Whether any token that it sees has these two bytes side by side.
  bool has_neighbours(char left, char right) const { return neighbours_[byte_pair(left, right)]; }

  // A new token, which `find` does not see.
  int32_t append(std::string_view text, TokenKind kind);
  void set_kind(int32_t id, TokenKind kind) { kinds_[id] = kind; }

 private:
  static size_t byte_pair(uint8_t left, uint8_t right) { return left << 8 | right; }

  StringList texts_;
  std::vector<TokenKind> kinds_;
  HashIndex index_;
  std::bitset<1 << 16> neighbours_;
};

// Between "<0x0A>" and '\n'.
std::string byte_token(char byte);
std::optional<char> byte_of_token(std::string_view text);

}  // namespace rabbet::tokenizing
