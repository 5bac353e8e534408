// What the decoders share: a file in memory, its numbers, and the errors of pictures.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string_view>

#include "io/messages.h"

namespace rabbet::cli {

// For libraries that read through callbacks, to which they pass it as `self`.
struct MemoryFile {
  std::string_view content;
  int64_t at = 0;
  bool overran = false;  // A read began at the end.

  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }
  int64_t size() const { return std::ssize(content); }
  int64_t read(void* to, int64_t count) {
    overran |= count > 0 && at == size();
    count = static_cast<int64_t>(content.copy(static_cast<char*>(to), count, at));
    at += count;
    return count;
  }
  int64_t seek(int64_t offset, int whence) {
    const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? at : size();
    return at = base + std::clamp(offset, -base, size() - base);
  }
};

// An unsigned integer of `size` bytes; 0 if it lies outside.
inline size_t number_at(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < size && at + size <= bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

inline std::string_view without_leading_zeros(std::string_view bytes) {
  return bytes.substr(std::min(bytes.find_first_not_of('\0'), bytes.size()));
}

[[noreturn]] inline void stop_at_cut_image(std::string_view content) {
  stop("the image is cut off after {} bytes", content.size());
}

[[noreturn]] inline void stop_at_bad_image(std::string_view reason) {
  stop("the image is damaged, cut off or of a rare kind ({})", reason);
}

}  // namespace rabbet::cli
