#pragma once

#include <string>
#include <string_view>

namespace rabbet::cli {

std::string read_file(const std::string& path, size_t most = std::string::npos);

// The file appears whole or not at all. A device or a pipe is written directly.
void write_file(const std::string& path, std::string_view content);

}  // namespace rabbet::cli
