#include "text/utf8.h"

#include <utf8proc.h>

namespace rabbet {
namespace {

constexpr size_t kLongestCharacter = 4;

// The character's size, or a negative number.
utf8proc_ssize_t read_character(std::string_view bytes, utf8proc_int32_t& point) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), &point);
}

}  // namespace

char32_t code_point(std::string_view character) {
  utf8proc_int32_t point = 0;
  return read_character(character, point) > 0 ? point : 0;
}

void append_utf8(std::string& text, char32_t point) {
  char bytes[kLongestCharacter];
  text.append(bytes, utf8proc_encode_char(point, reinterpret_cast<uint8_t*>(bytes)));
}

std::string with_case(std::string_view text, bool upper) {
  constexpr utf8proc_int32_t kSharpS = 0xdf;  // Unicode gives it no capital of one character.
  std::string changed;
  changed.reserve(text.size());
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    if (const char letter = character[0]; character.size() == 1) {
      const char first = upper ? 'a' : 'A';
      changed += letter >= first && letter <= first + ('z' - 'a')
                     ? static_cast<char>(letter ^ ('a' - 'A'))
                     : letter;
      continue;
    }
    const auto point = static_cast<utf8proc_int32_t>(code_point(character));
    append_utf8(changed, point == kSharpS ? point
                         : upper          ? utf8proc_toupper(point)
                                          : utf8proc_tolower(point));
  }
  return changed;
}

size_t find_invalid_utf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    utf8proc_int32_t point = 0;
    const auto size = (bytes[at] & 0x80) == 0 ? 1 : read_character(bytes.substr(at), point);
    if (size < 0) return at;
    at += size;
  }
  return std::string_view::npos;
}

size_t character_prefix(std::string_view bytes) {
  // Whatever can be completed, can be with the least or the greatest continuation bytes.
  const auto completes = [&](size_t size, char filler) {
    std::string padded(bytes.substr(0, size));
    padded.resize(kLongestCharacter, filler);
    utf8proc_int32_t point = 0;
    return read_character(padded, point) > 0;
  };
  size_t size = first_character(bytes).size();
  while (size > 0 && !completes(size, '\x80') && !completes(size, '\xbf')) --size;
  return size;
}

}  // namespace rabbet
