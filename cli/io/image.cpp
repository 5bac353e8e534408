#include "io/image.h"

#include <algorithm>
#include <cmath>

#include "io/decoders/decoders.h"
#include "io/messages.h"
#include "io/stb/stb.h"

namespace rabbet::cli {
namespace {

using ImageDecoder = void (*)(std::string_view content, ImageSink& sink);

ImageDecoder image_decoder(std::string_view content) {
  using namespace std::string_view_literals;
  constexpr size_t kBmpFileHeaderBytes = 14;
  if (content.starts_with("\x89PNG")) return decode_png;
  if (content.starts_with("\xff\xd8")) return decode_jpeg;
  if (content.starts_with("RIFF") && content.size() >= 12 && content.substr(8, 4) == "WEBP")
    return decode_webp;
  // In either byte order, and with offsets of 32 or 64 bits.
  for (const std::string_view start : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (content.starts_with(start)) return decode_tiff;
  }
  // Text may start with these letters too, but has no null.
  if (content.starts_with("BM") && content.find('\0') < kBmpFileHeaderBytes) return decode_bmp;
  return nullptr;
}

}  // namespace

bool is_image(std::string_view content) { return image_decoder(content) != nullptr; }

Image decode_image(std::string_view content, const ImageRequest& request) {
  ImageSink sink(request, content.size());
  image_decoder(content)(content, sink);
  return sink.finish();
}

std::string encode_image(const Image& image, std::string_view format) {
  constexpr int kJpegQuality = 95, kLongestJpegSide = 65500;
  const auto& [height, width, channels, pixels] = image;
  const bool jpeg = format == ".jpg" || format == ".jpeg";
  if (jpeg && (channels == 4 || std::max(height, width) > kLongestJpegSide)) {
    stop("a JPEG file cannot hold {}x{} pixels of {} channels: write a .png file", width, height,
         channels);
  }
  std::vector<uint8_t> samples(pixels.size());
  std::transform(pixels.begin(), pixels.end(), samples.begin(),
                 [](float value) { return std::lrint(std::fmin(std::fmax(value, 0), 255)); });
  std::string content;
  const auto append = [](void* to, void* bytes, int size) {
    static_cast<std::string*>(to)->append(static_cast<char*>(bytes), size);
  };
  const uint8_t* data = samples.data();
  const int written =
      jpeg ? stbi_write_jpg_to_func(append, &content, width, height, channels, data, kJpegQuality)
      : format == ".bmp"
          ? stbi_write_bmp_to_func(append, &content, width, height, channels, data)
          : stbi_write_png_to_func(append, &content, width, height, channels, data, 0);
  if (!written) throw std::bad_alloc();
  return content;
}

}  // namespace rabbet::cli
