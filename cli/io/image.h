// Picture files.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace rabbet::cli {

struct Image {
  int64_t height = 0, width = 0, channels = 0;
  std::vector<float> pixels;  // Rows of interleaved channels, from 0 to 255.

  float& at(int64_t y, int64_t x, int64_t c) { return pixels[(y * width + x) * channels + c]; }
};

struct ImageSize {
  int64_t height = 0, width = 0;
};

struct ImageRequest {
  int64_t channels;  // 4 for RGBA, or 1 or 3 for grey or RGB over white.
  std::function<ImageSize(ImageSize)> size_for;  // The size to stretch to, given the upright one.
  int64_t unpacked_limit;
};

// PNG, JPEG, WebP, TIFF or BMP.
bool is_image(std::string_view content);
Image decode_image(std::string_view content, const ImageRequest& request);
// The format is ".png", ".bmp", ".jpg" or ".jpeg".
std::string encode_image(const Image& image, std::string_view format);

}  // namespace rabbet::cli
