#include "language/tokenizer/byte_alphabet.h"

#include <array>
#include <optional>

#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

struct ByteAlphabet {
  std::array<char32_t, 0x100> letters{};
  std::array<std::optional<char>, 0x200> bytes{};
};

constexpr ByteAlphabet kByteAlphabet = [] {
  constexpr char32_t kNoBreakSpace = 0xa0, kSoftHyphen = 0xad;
  ByteAlphabet alphabet;
  char32_t free = 0x100;
  for (char32_t byte = 0; byte < alphabet.letters.size(); ++byte) {
    const bool visible =
        (byte > ' ' && byte <= '~') || (byte > kNoBreakSpace && byte != kSoftHyphen);
    alphabet.letters[byte] = visible ? byte : free++;
    alphabet.bytes[alphabet.letters[byte]] = static_cast<char>(byte);
  }
  return alphabet;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    append_utf8(text, kByteAlphabet.letters[static_cast<uint8_t>(byte)]);
  }
  return text;
}

std::string from_byte_alphabet(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const std::string_view letter = first_character(rest);
    const char32_t point = code_point(letter);
    if (point >= kByteAlphabet.bytes.size() || !kByteAlphabet.bytes[point]) {
      return std::string(token);
    }
    bytes += *kByteAlphabet.bytes[point];
    rest.remove_prefix(letter.size());
  }
  return bytes;
}

}  // namespace rabbet::tokenizing
