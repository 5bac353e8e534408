#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace rabbet {

// A file that is written from start to end. Errors name it without its folder.
class NewFile {
 public:
  explicit NewFile(const std::string& path);

  int64_t size() const { return size_; }
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // Adds zeros up to a multiple of `alignment`.
  void align(int64_t alignment);
  // Without this, a failure to write the last bytes goes unnoticed.
  void close();

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  int64_t size_ = 0;
};

}  // namespace rabbet
