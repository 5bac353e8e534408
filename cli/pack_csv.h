// The table that `rabbet pack` reads and writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/packing.h"

namespace rabbet::cli {

struct BufferTable {
  std::vector<std::string> ids;
  std::vector<Buffer> buffers;
};

// Errors begin with `file` and the line.
BufferTable read_buffers(std::string_view file, std::string_view text);
std::string write_buffers(const BufferTable& table);

}  // namespace rabbet::cli
