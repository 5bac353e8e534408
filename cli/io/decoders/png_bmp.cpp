// PNG and BMP, through stb.
#include <zlib.h>

#include <cstring>

#include "io/decoders/bytes.h"
#include "io/decoders/decoders.h"
#include "io/stb/stb.h"

namespace rabbet::cli {
namespace {

void decode_with_stb(std::string_view content, int orientation, ImageSink& sink) {
  const stbi_io_callbacks callbacks{
      [](void* self, char* to, int size) -> int { return MemoryFile::of(self).read(to, size); },
      [](void* self, int size) { MemoryFile::of(self).seek(size, SEEK_CUR); },
      [](void* self) -> int { return MemoryFile::of(self).at == MemoryFile::of(self).size(); }};
  MemoryFile header{content}, file{content};
  int width = 0, height = 0, stored = 0;
  const bool sized = stbi_info_from_callbacks(&callbacks, &header, &width, &height, &stored);
  // A BMP file that starts with its top row has a negative height.
  const ImageSize size{std::abs(int64_t{height}), std::abs(int64_t{width})};
  if (sized) sink.start(size, orientation);
  // Buffers grow by doubling, and some writers leave a little more data than the pixels take.
  constexpr double kMostGrowth = 4, kSpareBytes = 1 << 20;
  const double bytes = sized ? 4.0 * sizeof(stbi_us) * size.height * size.width : 0;
  stb_growth = {kMostGrowth * (bytes + content.size()) + kSpareBytes};
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> samples(
      stbi_load_16_from_callbacks(&callbacks, &file, &width, &height, &stored, 4), stbi_image_free);
  // stb makes up what a file lacks.
  if (file.overran) stop_at_cut_image(content);
  if (stb_growth.refused)
    stop("{} is damaged: its data is far longer than those take", sink.name());
  if (!samples || !sized) stop_at_bad_image(stbi_failure_reason());
  for (int64_t y = 0; y < height; ++y) sink.add_row(samples.get() + y * width * 4);
}

}  // namespace

// A chunk is a length, a type, the data and a checksum, which stb does not look at.
void decode_png(std::string_view content, ImageSink& sink) {
  int orientation = 1;
  for (size_t at = 8; at + 12 <= content.size(); at += 12 + number_at(content, at, 4)) {
    const std::string_view chunk = content.substr(at + 4, 4 + number_at(content, at, 4));
    const size_t checksum_at = at + 4 + chunk.size();
    if (chunk.starts_with("IEND")) break;
    if (checksum_at + 4 > content.size()) stop_at_cut_image(content);
    if (chunk.starts_with("eXIf")) orientation = exif_orientation(chunk.substr(4));
    const bool essential = chunk[0] < 'a';
    if (essential && crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()) !=
                         number_at(content, checksum_at, 4)) {
      stop("the image is damaged: the chunk at byte {} has a wrong checksum", at);
    }
  }
  decode_with_stb(content, orientation, sink);
}

// stb skips the colour and alpha masks of a header of 56 bytes, which picture editors write. It
// gets such a file with the header of 108 bytes, which starts the same.
void decode_bmp(std::string_view content, ImageSink& sink) {
  constexpr uint32_t kFieldsAt = 10, kHeaderAt = 14, kShort = 56, kLong = 108;
  if (content.size() < kHeaderAt + kShort || number_at(content, kHeaderAt, 4, false) != kShort)
    return decode_with_stb(content, 1, sink);
  const struct {
    uint32_t pixels_at, header_bytes;
  } fields{static_cast<uint32_t>(number_at(content, kFieldsAt, 4, false) + kLong - kShort), kLong};
  std::string longer(content);
  std::memcpy(&longer[kFieldsAt], &fields, sizeof fields);
  decode_with_stb(longer.insert(kHeaderAt + kShort, kLong - kShort, '\0'), 1, sink);
}

}  // namespace rabbet::cli
