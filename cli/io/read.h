// The files that the command reads.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace rabbet::cli {

struct FileCloser {
  void operator()(FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<FILE, FileCloser>;

// Reads go by blocks, since a pipe tells no size and an archive may tell a wrong one.
constexpr size_t kReadBlockBytes = 1 << 16;

std::string read_file(const std::string& path, size_t most = std::string::npos);

// Without a byte-order mark. A file that has UTF-16's becomes UTF-8, and any other keeps its bytes.
std::string read_text(const std::string& path, size_t most = std::string::npos);
bool may_be_text(std::string_view bytes);
// As `read_text`, from the file's bytes, but any other than UTF-16 must be UTF-8.
std::string decode_text(const std::string& path, std::string_view bytes);
[[noreturn]] void reject_encoding(const std::string& path, int64_t line);
// The first line, counted from 1, that is not UTF-8 or that holds a null character.
std::optional<int64_t> first_line_not_utf8(std::string_view text);

// Fails if `what` grows to more than the limit unpacked_bytes allows for a file of that size.
void check_unpacked(std::string_view what, double bytes, size_t file_bytes, int64_t limit);

// Whether both lead to one file, pipe or device, by whatever links.
bool same_file(const std::string& a, const std::string& b);

}  // namespace rabbet::cli
