// Turns, flattens and resizes a picture row by row, so that it is never held at its full size.
#pragma once

#include <string>

#include "io/image.h"

namespace rabbet::cli {

class ImageSink {
 public:
  ImageSink(const ImageRequest& request, size_t file_bytes)
      : request_(request), file_bytes_(file_bytes) {}

  // Takes the size as stored and EXIF's orientation, before any pixel is decoded.
  void start(ImageSize stored, int orientation);
  // Fails if the picture may not unpack to that much.
  void check_bytes(double bytes) const;
  // "the image of 4x3 pixels"
  std::string name() const;

  // Takes the next stored row, as RGBA that is not premultiplied.
  void add_row(const uint8_t* samples);
  void add_row(const uint16_t* samples);
  Image finish() { return std::move(image_); }

 private:
  using Rgba = float __attribute__((vector_size(16)));
  // A resized pixel is the sum of weights[i] * source[first + i].
  struct Taps {
    int64_t first;
    std::vector<float> weights;

    int64_t end() const { return first + std::ssize(weights); }
  };

  static std::vector<Taps> bilinear_taps(int64_t from, int64_t to);
  template <class Sample>
  void narrow_row(const Sample* samples);
  void spread_row();

  const ImageRequest& request_;
  size_t file_bytes_;
  ImageSize stored_;
  bool transposed_ = false, mirrored_ = false, flipped_ = false;
  std::vector<Taps> across_, down_;
  std::vector<Rgba> row_, narrowed_;
  int64_t next_row_ = 0, finished_rows_ = 0;  // Of the stored picture, and of the resized one.
  Image image_;
};

}  // namespace rabbet::cli
