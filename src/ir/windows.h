// Questions about a window's present amounts.
#pragma once

#include <algorithm>

#include "ir/primitives.h"

namespace rabbet {

inline bool is_all(const Dims& dims, int64_t value) {
  return std::ranges::count(dims, value) == std::ssize(dims);
}

inline bool is_unpadded(const Window& window) {
  return is_all(window.before, 0) && is_all(window.after, 0);
}

// Each output reads the one pixel at its own place.
inline bool is_pointwise(const Window& window) {
  return is_all(window.size, 1) && is_all(window.strides, 1) && is_unpadded(window);
}

}  // namespace rabbet
