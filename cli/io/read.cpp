#include "io/read.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/byte_order_mark.h"
#include "io/messages.h"
#include "io/recoder.h"

namespace rabbet::cli {
namespace {

struct Utf8Text {
  std::string text;
  std::optional<int64_t> bad_line;  // The first that is not text in the encoding.
};

Utf8Text to_utf8(std::string_view bytes, const char* encoding) {
  std::string text;
  const bool is_whole = Recoder(encoding, "UTF-8").recode(bytes, text);
  const auto null = std::ranges::find(text, '\0');
  if (is_whole && null == text.end()) return {std::move(text)};
  return {.bad_line = 1 + std::count(text.begin(), null, '\n')};
}

}  // namespace

std::string read_file(const std::string& path, size_t most) {
  const FileHandle file(std::fopen(path.c_str(), "rb"));
  std::string content;
  char block[kReadBlockBytes];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    content.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (content.size() > most) stop("{}: expected at most {} bytes, found more", path, most);
  }
  if (!file || std::ferror(file.get())) stop("cannot read {}: {}", path, std::strerror(errno));
  return content;
}

std::string read_text(const std::string& path, size_t most) {
  const std::string bytes = read_file(path, most);
  return has_utf16_mark(bytes) ? decode_text(path, bytes) : std::string(without_utf8_mark(bytes));
}

bool may_be_text(std::string_view bytes) {
  return has_utf16_mark(bytes) || bytes.find('\0') == bytes.npos;
}

void reject_encoding(const std::string& path, int64_t line) {
  stop("{}, line {}: expected UTF-8 or UTF-16 text; save the file in UTF-8", path, line);
}

std::string decode_text(const std::string& path, std::string_view bytes) {
  auto [text, bad_line] = to_utf8(bytes, has_utf16_mark(bytes) ? "UTF-16" : "UTF-8");
  if (bad_line) reject_encoding(path, *bad_line);
  text.erase(0, text.size() - without_utf8_mark(text).size());
  return std::move(text);
}

std::optional<int64_t> first_line_not_utf8(std::string_view text) {
  return to_utf8(text, "UTF-8").bad_line;
}

void check_unpacked(std::string_view what, double bytes, size_t file_bytes, int64_t limit) {
  constexpr double kUnpackedPerFileByte = 4;  // What the library allows a model's archive.
  if (bytes <= static_cast<double>(limit) + kUnpackedPerFileByte * static_cast<double>(file_bytes))
    return;
  stop(
      "{} unpacks to {:.0f} bytes, past the limit unpacked_bytes={}; raise it with --limit "
      "unpacked_bytes=N",
      what, bytes, limit);
}

bool same_file(const std::string& a, const std::string& b) {
  struct stat first{}, second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace rabbet::cli
