#include "io/read.h"

#include <sys/stat.h>

#include <cstring>

#include "io/messages.h"

namespace rabbet::cli {

std::string read_file(const std::string& path, size_t most) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string content;
  char block[1 << 16];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    content.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (content.size() > most) stop("{}: expected at most {} bytes, found more", path, most);
  }
  if (!file || std::ferror(file.get())) stop("cannot read {}: {}", path, std::strerror(errno));
  return content;
}

bool same_file(const std::string& a, const std::string& b) {
  struct stat first{}, second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace rabbet::cli
