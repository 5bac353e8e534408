// Pooling over regions of interest: each region is cut into bins, and a bin is the mean or the
// maximum of its samples. Each region has its own number of samples, so the host does it.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

struct Regions {
  Value corners;          // [R,4], as x1, y1, x2, y2.
  Value images;           // [R], which image of the batch each lies in.
  double scale;           // From the corners to pixels.
  int64_t height, width;  // In bins.
};

// The most for one bin, along one axis, that a model may ask for. It bounds the work.
constexpr int64_t kMostBinSamples = 1024;

struct BinSampling {
  bool max;
  bool centered;  // Pixels lie half a step inside their corners, and a region may be below 1 wide.
  int64_t samples;  // For one bin, along one axis. Unless it is positive, one for each pixel.
};

// Both take x[N,C,H,W] and give [R,C,height,width].
// Samples are bilinear, and evenly spaced in their bin.
Value align_regions(Value x, const Regions& regions, const BinSampling& sampling);
// The samples are the whole pixels that a bin touches.
Value max_pool_regions(Value x, const Regions& regions);

}  // namespace rabbet
