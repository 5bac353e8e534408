#include "language/tokenizer/vocabulary.h"

#include <charconv>

#include "base/watch.h"

namespace rabbet::tokenizing {
namespace {

// Far more than any model has, and far from overflowing an id.
constexpr size_t kMostTokens = size_t{1} << 24;

void check_token_count(size_t count) {
  if (count > kMostTokens) fail(Error::Kind::limit, "there are more than {} tokens", kMostTokens);
}

}  // namespace

Vocabulary::Vocabulary(StringList texts, std::vector<TokenKind> kinds)
    : texts_(std::move(texts)), kinds_(std::move(kinds)), index_(kinds_.size()) {
  check_token_count(kinds_.size());
  Pace pace;
  for (int32_t id = 0; id < size(); ++id) {
    const std::string_view key = text(id);
    pace(key.size());
    if (key.empty()) continue;
    for (size_t at = 1; at < key.size(); ++at) neighbours_[byte_pair(key[at - 1], key[at])] = true;
    int32_t& slot = index_.slot(std::hash<std::string_view>()(key),
                                [&](int32_t other) { return text(other) == key; });
    // A literal "é" must not hide the byte that is spelled so.
    if (slot == kNone || kind(id) == TokenKind::normal) slot = id;
  }
}

int32_t Vocabulary::find(std::string_view text) const {
  return index_.find(std::hash<std::string_view>()(text),
                     [&](int32_t id) { return texts_[id] == text; });
}

int32_t Vocabulary::append(std::string_view text, TokenKind kind) {
  check_token_count(kinds_.size() + 1);
  texts_.push_back(text);
  kinds_.push_back(kind);
  return size() - 1;
}

std::string byte_token(char byte) { return fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)); }

std::optional<char> byte_of_token(std::string_view text) {
  constexpr std::string_view kOpening = "<0x", kExample = "<0x00>";
  if (text.size() != kExample.size() || !text.starts_with(kOpening) || !text.ends_with('>')) {
    return std::nullopt;
  }
  uint8_t byte = 0;
  const char* end = std::from_chars(&text[kOpening.size()], &text.back(), byte, 16).ptr;
  return end == &text.back() ? std::optional<char>(byte) : std::nullopt;
}

}  // namespace rabbet::tokenizing
