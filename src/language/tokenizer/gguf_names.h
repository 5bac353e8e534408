// What GGUF calls the parts of a tokenizer.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace rabbet::tokenizing {

enum class GgufTokenType : uint8_t {
  normal = 1,
  unknown = 2,
  control = 3,
  user_defined = 4,
  unused = 5,
  byte = 6,
};

// Tokens with a role, by transformers' name and then by GGUF's, which spells "seperator" so.
inline constexpr std::pair<const char*, const char*> kGgufTokenNames[] = {
    {"bos", "bos"},     {"eos", "eos"},       {"eot", "eot"},  {"unk", "unknown"},
    {"pad", "padding"}, {"sep", "seperator"}, {"mask", "mask"}};

inline std::string ggml_key(std::string_view name) { return "tokenizer.ggml." + std::string(name); }

}  // namespace rabbet::tokenizing
