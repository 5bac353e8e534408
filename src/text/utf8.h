#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace rabbet {

// The first character of a text that is not empty.
constexpr std::string_view first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  return text.substr(0, lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4);
}

constexpr bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

constexpr std::string_view last_character(std::string_view text) {
  size_t first = text.size() - 1;
  while (first > 0 && is_continuation(text[first])) --first;
  return text.substr(first);
}

constexpr bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; });
}

// Zero if the bytes are no character.
char32_t code_point(std::string_view character);
void append_utf8(std::string& text, char32_t point);

// Each character by itself, as towlower and towupper do it. `text` is UTF-8.
std::string with_case(std::string_view text, bool upper);

// Where the first byte is that belongs to no character; npos if there is none.
size_t find_invalid_utf8(std::string_view bytes);
// How many of the first bytes a character could begin with.
size_t character_prefix(std::string_view bytes);

}  // namespace rabbet
