#pragma once

#include <string>
#include <string_view>

namespace rabbet {

// The bytes of the character that begins with this one, in valid text.
constexpr size_t character_size(char first) {
  const auto byte = static_cast<unsigned char>(first);
  return byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

// Where the first byte is that belongs to no character; npos if there is none.
size_t find_invalid_utf8(std::string_view bytes);

}  // namespace rabbet
