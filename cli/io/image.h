// PNG, JPEG and BMP files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rabbet::cli {

struct Image {
  int64_t height = 0, width = 0, channels = 0;
  std::vector<float> pixels;  // Rows of interleaved channels, from 0 to 255.

  float& at(int64_t y, int64_t x, int64_t c) { return pixels[(y * width + x) * channels + c]; }
};

bool is_image(std::string_view content);
// Upright, as RGBA, or as grey or RGB over white.
Image decode_image(std::string_view content, int channels, int64_t unpacked_limit);
// The format is ".png", ".bmp", ".jpg" or ".jpeg".
std::string encode_image(const Image& image, std::string_view format);

// Bilinear, with the filter widened when shrinking so that every pixel counts.
Image resized(Image image, int64_t height, int64_t width);

// How a JPEG or PNG file says that it is stored: 1 (upright) to 8.
int exif_orientation(std::string_view content);

}  // namespace rabbet::cli
