#include "language/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "base/watch.h"
#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

// So many bytes may be compared at each place of a text.
constexpr size_t kLongestAddedToken = 512;

bool is_white_space(std::string_view character) {
  constexpr char32_t kNextLine = 0x85;
  const char32_t point = code_point(character);
  return (point >= '\t' && point <= '\r') || point == kNextLine ||
         utf8proc_category_string(point)[0] == 'Z';
}

// Unicode's \w: with the joiners, and the letters in circles and squares.
Pattern word_character() {
  return Pattern::regex(R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\u200c\u200d\u24b6-\u24e9)"
                        R"(\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189}])");
}

bool touches_a_word(const Pattern& word, std::string_view before, std::string_view after) {
  return (!before.empty() && word.is_in(last_character(before))) ||
         (!after.empty() && word.is_in(first_character(after)));
}

size_t leading_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(first_character(rest))) {
    rest.remove_prefix(first_character(rest).size());
  }
  return text.size() - rest.size();
}

size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(last_character(rest))) {
    rest.remove_suffix(last_character(rest).size());
  }
  return text.size() - rest.size();
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.text.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::text);
  for (const AddedToken& token : tokens_) {
    if (token.text.size() > kLongestAddedToken) {
      refuse("added token {} has {} bytes, and at most {} are supported", token.id,
             token.text.size(), kLongestAddedToken);
    }
    if (find_invalid_utf8(token.text) != std::string_view::npos) {
      fail("added token {} is not UTF-8", token.id);
    }
    first_bytes_[static_cast<uint8_t>(token.text[0])] = true;
    has_control_ |= token.is_control;
    if (token.single_word && !word_character_) word_character_ = word_character();
  }
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> alike = tokens_;  // They begin with the bytes so far.
  for (size_t at = 0; at < text.size() && !alike.empty(); ++at) {
    const auto byte_here = [&](const AddedToken& token) {
      return at < token.text.size() ? int{static_cast<uint8_t>(token.text[at])} : -1;
    };
    alike = std::ranges::equal_range(alike, int{static_cast<uint8_t>(text[at])}, {}, byte_here);
    if (!alike.empty() && alike[0].text.size() == at + 1) longest = alike.data();
  }
  return longest;
}

void AddedTokens::split(Piece piece, std::span<const TextRange> plain, std::vector<int32_t>& ids,
                        const PieceVisit& visit) const {
  const std::string_view text = piece.text;
  size_t done = 0;       // What lies before has been given out.
  size_t space_end = 0;  // Of the last run of white space that a token has taken.
  Pace pace;
  for (size_t at = 0; at < text.size();) {
    const bool may_start = first_bytes_[static_cast<uint8_t>(text[at])];
    pace(may_start ? kLongestAddedToken : 0);
    const AddedToken* token = may_start ? longest_at_start(text.substr(at)) : nullptr;
    if (token != nullptr && token->is_control) {
      while (!plain.empty() && plain[0].second <= at) plain = plain.subspan(1);
      const auto [first, last] = plain.empty() ? TextRange(text.size(), text.size()) : plain[0];
      const size_t end = at + token->text.size();
      if (first <= at && end <= last) {
        at = end;
        continue;
      }
      // One that lies partly in the range must not hide another that lies outside.
      if (first < end) token = longest_at_start(text.substr(at, std::max(first, at) - at));
    }
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t start = at, end = at + token->text.size();
    at = end;
    if (token->single_word &&
        touches_a_word(*word_character_, text.substr(0, start), text.substr(end))) {
      continue;
    }
    if (token->strips_left) {
      start = start <= done ? done : start - trailing_space(piece.part(done, start).text);
    }
    if (token->strips_right) {
      if (space_end < end) space_end = end + leading_space(text.substr(end));
      end = space_end;
    }
    if (done < start) visit(piece.part(done, start));
    if (start < end) ids.push_back(token->id);
    done = end;
  }
  if (done < text.size()) visit(piece.part(done, text.size()));
}

}  // namespace rabbet::tokenizing
