#pragma once

#include <string>
#include <string_view>

namespace rabbet::tokenizing {

// Tokenizers' patterns are written for Oniguruma. Gives one that means the same to PCRE2, and
// refuses those constructs for which that is not known.
std::string to_pcre2(std::string_view pattern);

}  // namespace rabbet::tokenizing
