// What the user may say about a table, where the file leaves a doubt.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rabbet::cli {

struct TableOptions {
  std::optional<bool> has_header;
  std::optional<char> decimal_mark;
  std::map<std::string, std::vector<std::string>> columns;  // Their headers, by an input's name.
};

}  // namespace rabbet::cli
