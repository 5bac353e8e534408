// Byte-level tokenizers spell each byte as a visible character: itself if it is one in Latin-1, and
// else the next free one from U+0100 on.
#pragma once

#include <string>
#include <string_view>

namespace rabbet::tokenizing {

std::string to_byte_alphabet(std::string_view bytes);
// A token with characters from outside the alphabet stands for itself.
std::string from_byte_alphabet(std::string_view token);

}  // namespace rabbet::tokenizing
