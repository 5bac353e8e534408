// Fits pictures to a model's inputs, and turns outputs into pictures.
#pragma once

#include "io/image.h"
#include "io/media_target.h"

namespace rabbet::cli {

Tensor image_input(std::string_view content, const MediaTarget& to);
// The same from one picture as uint8, in any shape that `is_image_like`.
Tensor pixel_input(const Tensor& pixels, const MediaTarget& to);

bool is_image_like(const Shape& shape);
Image image_output(const Tensor& tensor, const TensorInfo& info, std::string_view channel_order,
                   Notes& notes);

}  // namespace rabbet::cli
