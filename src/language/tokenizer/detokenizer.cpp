#include "language/tokenizer/byte_alphabet.h"
#include "language/tokenizer/definition.h"
#include "language/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace rabbet {
namespace {

constexpr std::string_view kReplacementCharacter = "\ufffd";

std::string spelled_bytes(const tokenizing::Definition& rules, int32_t id) {
  const std::string_view text = rules.vocabulary.text(id);
  const tokenizing::Spelling& spelling = rules.spelling;
  if (spelling.byte_alphabet && rules.vocabulary.kind(id) == tokenizing::TokenKind::normal) {
    return tokenizing::from_byte_alphabet(text);
  }
  if (spelling.byte_tokens) {
    if (const auto byte = tokenizing::byte_of_token(text)) return {*byte};
  }
  std::string bytes;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = first_character(rest);
    bytes += character == spelling.space_mark ? " " : character;
    rest.remove_prefix(character.size());
  }
  return bytes;
}

// Takes from `bytes` all but a last character that may still be finished.
std::string take_characters(std::string& bytes, const tokenizing::Spelling& spelling, bool is_end) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const std::string_view valid = rest.substr(0, find_invalid_utf8(rest));
    text += valid;
    rest.remove_prefix(valid.size());
    if (rest.empty()) break;
    const size_t begun = character_prefix(rest);
    if (begun == rest.size() && !is_end) break;
    // SentencePiece replaces each byte, and others a whole character that was cut short.
    text += kReplacementCharacter;
    rest.remove_prefix(spelling.byte_tokens ? 1 : std::max<size_t>(begun, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

bool has_text(const tokenizing::Vocabulary& vocabulary, int32_t id) {
  if (id < 0) fail(Error::Kind::argument, "{} is not the id of a token", id);
  return id < vocabulary.size() && vocabulary.kind(id) != tokenizing::TokenKind::unused;
}

}  // namespace

std::string Tokenizer::token_bytes(int32_t id) const {
  if (!has_text(definition_->vocabulary, id)) return {};
  return (definition_->spelling.spaces_between ? " " : "") + spelled_bytes(*definition_, id);
}

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool start_text)
    : definition_(tokenizer.definition_.get()), at_start_(start_text) {}

std::string Detokenizer::push(int32_t id) {
  const tokenizing::Definition& rules = *definition_;
  if (!has_text(rules.vocabulary, id)) return {};
  std::string bytes = spelled_bytes(rules, id);
  if (at_start_ && rules.spelling.drops_first_space && bytes.starts_with(' ')) bytes.erase(0, 1);
  if (!at_start_ && rules.spelling.spaces_between) unfinished_ += ' ';
  at_start_ = false;
  unfinished_ += bytes;
  return take_characters(unfinished_, rules.spelling, /*is_end=*/false);
}

std::string Detokenizer::finish() {
  return take_characters(unfinished_, definition_->spelling, /*is_end=*/true);
}

}  // namespace rabbet
