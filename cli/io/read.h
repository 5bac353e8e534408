#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace rabbet::cli {

struct Closer {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, Closer>;

std::string read_file(const std::string& path, size_t most = std::string::npos);

// Whether both lead to one file, pipe or device, by whatever links.
bool same_file(const std::string& a, const std::string& b);

}  // namespace rabbet::cli
