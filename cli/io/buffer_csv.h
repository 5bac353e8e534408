// The table that `rabbet pack` reads and writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/packer/packer.h"

namespace rabbet::cli {

struct BufferTable {
  std::vector<std::string> ids;
  std::vector<Buffer> buffers;
  // The user's other columns as they were written.
  std::vector<std::string> other_names;
  std::vector<std::vector<std::string>> other_cells;  // For each buffer.
};

// Errors begin with `file` and the line.
BufferTable read_buffers(std::string_view file, std::string_view text);
std::string write_buffers(const BufferTable& table, char separator = ',');

}  // namespace rabbet::cli
