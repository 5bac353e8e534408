#include "base/new_file.h"

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/shape.h"
#include "base/watch.h"

namespace rabbet {

NewFile::NewFile(const std::string& path)
    : path_(path), file_(std::fopen(path.c_str(), "wbe"), std::fclose) {
  if (!file_) fail_to_write();
}

void NewFile::write(std::span<const std::byte> bytes) {
  check_watch();
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size())
    fail_to_write();
  size_ += std::ssize(bytes);
}

void NewFile::align(int64_t alignment) {
  write(std::string(round_up(size_, alignment) - size_, 0));
}

void NewFile::close() {
  if (std::fclose(file_.release()) != 0) fail_to_write();
}

void NewFile::fail_to_write() const {
  const char* cause = std::strerror(errno);
  fail(Error::Kind::file, "cannot write '{}': {}", path_.substr(path_.rfind('/') + 1), cause);
}

}  // namespace rabbet
