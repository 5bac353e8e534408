// An input that holds several files has a NUL after each but the last.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace rabbet::fuzz {

inline std::string take_section(std::string_view& input) {
  std::string section(input.substr(0, input.find('\0')));
  input.remove_prefix(std::min(section.size() + 1, input.size()));
  return section;
}

}  // namespace rabbet::fuzz
