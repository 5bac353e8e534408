// The discrete Fourier transform, as about log n products with small matrices:
//   y[k] = sum over j of x[j] exp(sign 2 pi i j k / n)
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

struct Complex {
  Value re, im;  // A real number has no `im`.

  template <class Change>
  Complex with(Change change) const {
    return {change(re), im ? change(im) : im};
  }
};

// The first `bins` of the transform along the last axis, which is cropped or padded with zeros to
// the length n. `sign` is -1 forward, and 1 backward. The numbers are float32 or float64.
Complex fourier(const Complex& x, int64_t n, int64_t bins, double sign);

// Forward, over the last two axes of real float32 numbers, which are cropped or padded with zeros
// to those lengths: [..., rows, columns / 2 + 1].
Complex real_fourier_2d(Value x, int64_t rows, int64_t columns);

}  // namespace rabbet
