#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"

namespace rabbet::cli {

int exif_orientation(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  constexpr std::string_view kSignature("Exif\0\0", 6);  // Always in JPEG, and at times elsewhere.
  if (exif.starts_with(kSignature)) exif.remove_prefix(kSignature.size());
  const bool big_endian = exif.starts_with("MM");
  const size_t directory = number_at(exif, 4, 4, big_endian);
  for (size_t i = 0; i < number_at(exif, directory, 2, big_endian); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes,
                 value = number_at(exif, entry + 8, 2, big_endian);
    if (number_at(exif, entry, 2, big_endian) == kOrientationTag && value >= 1 && value <= 8) {
      return static_cast<int>(value);
    }
  }
  return 1;
}

}  // namespace rabbet::cli
