#include "io/image.h"

namespace rabbet::cli {
namespace {

// An unsigned integer of `size` bytes; 0 if it lies outside.
size_t number(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < size && at + size <= bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

// A JPEG segment is 0xff, a marker, and a length that counts itself. The pixels end the list.
std::string_view jpeg_exif(std::string_view file) {
  constexpr std::string_view kSignature("Exif\0\0", 6);
  for (size_t at = 2; at + 4 <= file.size() && file[at] == '\xff' && file[at + 1] != '\xda';
       at += 2 + number(file, at + 2, 2)) {
    const std::string_view body = file.substr(at + 4, number(file, at + 2, 2));
    if (file[at + 1] == '\xe1' && body.starts_with(kSignature))
      return body.substr(kSignature.size());
  }
  return {};
}

// A PNG chunk is a length, a type, the data and a checksum.
std::string_view png_exif(std::string_view file) {
  for (size_t at = 8; at + 8 <= file.size(); at += 12 + number(file, at, 4)) {
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, number(file, at, 4));
  }
  return {};
}

}  // namespace

int exif_orientation(std::string_view content) {
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  const std::string_view tiff =
      content.starts_with("\x89PNG") ? png_exif(content) : jpeg_exif(content);
  const bool big_endian = tiff.starts_with("MM");
  const size_t directory = number(tiff, 4, 4, big_endian);
  for (size_t i = 0; i < number(tiff, directory, 2, big_endian); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes,
                 value = number(tiff, entry + 8, 2, big_endian);
    if (number(tiff, entry, 2, big_endian) == kOrientationTag && value >= 1 && value <= 8) {
      return static_cast<int>(value);
    }
  }
  return 1;
}

}  // namespace rabbet::cli
