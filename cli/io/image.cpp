#include "io/image.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/messages.h"
#include "io/read.h"
#include "io/stb/stb.h"

namespace rabbet::cli {
namespace {

// stb makes up what a file lacks, so its reads are watched.
struct StbStream {
  std::string_view rest;
  bool overran = false;

  static int read(void* self, char* to, int size) {
    auto& [rest, overran] = *static_cast<StbStream*>(self);
    overran |= rest.empty();
    const size_t count = rest.copy(to, size);
    rest.remove_prefix(count);
    return static_cast<int>(count);
  }
  static void skip(void* self, int size) {
    std::string_view& rest = static_cast<StbStream*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(size, rest.size()));
  }
  static int ended(void* self) { return static_cast<StbStream*>(self)->rest.empty(); }
};

// stb skips the colour and alpha masks of a BMP header of 56 bytes, which picture editors write.
// Gives that file with the header of 108 bytes, which starts the same; else nothing.
std::string with_longer_bmp_header(std::string_view content) {
  constexpr uint32_t kFieldsAt = 10, kHeaderAt = 14, kShort = 56, kLong = 108;
  if (!content.starts_with("BM") || content.size() < kHeaderAt + kShort) return {};
  struct {
    uint32_t pixels_at, header_bytes;
  } fields{};
  std::memcpy(&fields, &content[kFieldsAt], sizeof fields);
  if (fields.header_bytes != kShort) return {};
  fields = {fields.pixels_at + kLong - kShort, kLong};
  std::string longer(content);
  std::memcpy(&longer[kFieldsAt], &fields, sizeof fields);
  return longer.insert(kHeaderAt + kShort, kLong - kShort, '\0');
}

Image blank(int64_t height, int64_t width, int64_t channels) {
  return {height, width, channels, std::vector<float>(height * width * channels)};
}

// Resamples each row to `width` pixels, and makes it a column.
Image resample_and_transpose(Image image, int64_t width) {
  Image result = blank(width, image.height, image.channels);
  const double ratio = static_cast<double>(image.width) / width, reach = std::max(ratio, 1.0);
  for (int64_t x = 0; x < width; ++x) {
    const double centre = (x + 0.5) * ratio - 0.5;
    const int64_t first = std::max<int64_t>(0, std::ceil(centre - reach));
    const int64_t last = std::min<int64_t>(image.width - 1, std::floor(centre + reach));
    std::vector<double> weights;
    double total = 0;
    for (int64_t i = first; i <= last; ++i)
      total += weights.emplace_back(reach - std::abs(i - centre));
    for (int64_t y = 0; y < image.height; ++y) {
      for (int64_t c = 0; c < image.channels; ++c) {
        double sum = 0;
        for (int64_t i = first; i <= last; ++i) sum += weights[i - first] * image.at(y, i, c);
        result.at(x, y, c) = sum / total;
      }
    }
  }
  return result;
}

}  // namespace

bool is_image(std::string_view content) {
  return content.starts_with("\x89PNG") || content.starts_with("\xff\xd8") ||
         content.starts_with("BM");
}

Image decode_image(std::string_view content, int channels, int64_t unpacked_limit) {
  const std::string mended = with_longer_bmp_header(content);
  StbStream header{mended.empty() ? content : mended}, stream = header;
  const stbi_io_callbacks callbacks{StbStream::read, StbStream::skip, StbStream::ended};
  int width = 0, height = 0, stored = 0;
  const bool sized = stbi_info_from_callbacks(&callbacks, &header, &width, &height, &stored);
  const double bytes = sized ? std::abs(4.0 * sizeof(stbi_us) * width * height) : 0;
  const std::string what = fmt::format("the image of {}x{} pixels", width, height);
  check_unpacked(what, bytes, content.size(), unpacked_limit);
  // Buffers grow by doubling, and some writers leave a little more data than the pixels take.
  constexpr double kMostGrowth = 4, kSpareBytes = 1 << 20;
  stb_growth = {kMostGrowth * (bytes + content.size()) + kSpareBytes};
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> samples(
      stbi_load_16_from_callbacks(&callbacks, &stream, &width, &height, &stored, 4),
      stbi_image_free);
  if (stream.overran) stop("the image is cut off after {} bytes", content.size());
  if (stb_growth.refused) stop("{} is damaged: its data is far longer than those take", what);
  if (!samples) stop("the image is damaged, cut off or of a rare kind ({})", stbi_failure_reason());
  if (width == 0 || height == 0) stop("the image has no pixels");

  const int orientation = exif_orientation(content);
  const bool transposed = orientation >= 5;
  const bool mirrored =
      orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flipped = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image = transposed ? blank(width, height, channels) : blank(height, width, channels);
  const stbi_us* rgba = samples.get();
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x, rgba += 4) {
      const int row = flipped ? height - 1 - y : y, column = mirrored ? width - 1 - x : x;
      float* pixel = transposed ? &image.at(column, row, 0) : &image.at(row, column, 0);
      const double luma = 0.299 * rgba[0] + 0.587 * rgba[1] + 0.114 * rgba[2];
      const double opacity = channels == 4 ? 1 : rgba[3] / 65535.0;
      for (int c = 0; c < channels; ++c)
        pixel[c] = std::lerp(255.0, (channels == 1 ? luma : rgba[c]) / 257, opacity);
    }
  }
  return image;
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

Image resized(Image image, int64_t height, int64_t width) {
  return resample_and_transpose(resample_and_transpose(std::move(image), width), height);
}

}  // namespace rabbet::cli
