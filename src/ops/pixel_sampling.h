// Sampling an image at coordinates that the data gives: a weighted sum of gathers of whole pixels,
//   y = sum over the pixels p around the point of x[p] * product over axes of filter(point - p)
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

struct PixelSampler {
  enum class Interpolation : uint8_t {
    linear,
    nearest,
    cubic
  } interpolation = Interpolation::linear;
  enum class Outside : uint8_t { zeros, border, reflection } outside = Outside::zeros;
  bool align_corners = false;
};

// x[N,spatial...,C] at one tensor [N,points...] of pixel coordinates an axis: [N,points...,C]. A
// point is multiplied by its entry in `gains`, if there are any.
Value sample_pixels(Value x, std::span<const Value> coordinates, const PixelSampler& sampler,
                    Value gains = {});

}  // namespace rabbet
