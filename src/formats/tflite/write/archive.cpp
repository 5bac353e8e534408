// An archive is its files, a directory with an entry for each, and a closing record. The last two
// hold offsets, which move with it.
#include "formats/tflite/write/archive.h"

#include <cstring>

#include "base/error.h"

namespace rabbet::tflite {
namespace {

// The positions of fields, and the size without what varies.
namespace closing {
enum { directory_size = 12, directory_offset = 16, comment_size = 20, size = 22 };
}
namespace entry {
enum { name_size = 28, extra_size = 30, comment_size = 32, file_offset = 42, size = 46 };
}

constexpr uint32_t kClosingMark = 0x06054b50, kEntryMark = 0x02014b50;

template <class T>
int64_t number_at(const File& file, int64_t position) {
  if (position < 0 || position + sizeof(T) > file.bytes().size())
    fail("the zip archive at the end of the file is damaged");
  T value;
  std::memcpy(&value, file.fetch(file.bytes().subspan(position, sizeof value)).data(),
              sizeof value);
  return value;
}

// Its position, or -1.
int64_t find_closing(const File& file) {
  const int64_t last = std::ssize(file.bytes()) - closing::size;
  for (int64_t comment = 0; comment <= std::min<int64_t>(last, UINT16_MAX); ++comment) {
    const int64_t at = last - comment;
    if (number_at<uint32_t>(file, at) == kClosingMark &&
        number_at<uint16_t>(file, at + closing::comment_size) == comment)
      return at;
  }
  return -1;
}

}  // namespace

void append_archive(const File& from, NewFile& to, const std::function<void(int64_t)>& prepare) {
  const int64_t end = find_closing(from);
  if (end < 0) return prepare ? prepare(std::ssize(from.bytes())) : void();
  const int64_t directory = end - number_at<uint32_t>(from, end + closing::directory_size);
  // Offsets count from the start of either the file or the archive.
  const int64_t origin = directory - number_at<uint32_t>(from, end + closing::directory_offset);
  std::vector<int64_t> offsets;  // Where they are.
  int64_t start = directory;
  for (int64_t at = directory; at < end;) {
    if (number_at<uint32_t>(from, at) != kEntryMark || origin < 0 || at + entry::size > end)
      refuse("the zip archive at the end of the file is damaged, or in the Zip64 form");
    offsets.push_back(at + entry::file_offset);
    start = std::min(start, origin + number_at<uint32_t>(from, offsets.back()));
    at += entry::size + number_at<uint16_t>(from, at + entry::name_size) +
          number_at<uint16_t>(from, at + entry::extra_size) +
          number_at<uint16_t>(from, at + entry::comment_size);
  }
  offsets.push_back(end + closing::directory_offset);

  if (prepare) prepare(start);
  const int64_t shift = to.size() - start + origin;
  const auto copy_until = [&](int64_t position) {
    to.write(from.fetch(from.bytes().subspan(start, position - start)));
  };
  for (const int64_t at : offsets) {
    copy_until(at);
    const auto moved = static_cast<uint32_t>(number_at<uint32_t>(from, at) + shift);
    to.write(std::as_bytes(std::span(&moved, 1)));
    start = at + static_cast<int64_t>(sizeof moved);
  }
  copy_until(std::ssize(from.bytes()));
}

}  // namespace rabbet::tflite
