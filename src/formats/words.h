#pragma once

#include <string_view>

namespace rabbet {

// `words` has spaces between.
bool has_word(std::string_view words, std::string_view word);

}  // namespace rabbet
