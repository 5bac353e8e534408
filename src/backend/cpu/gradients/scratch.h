// How the gradients' kernels lay out their scratch.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// Floats whose rows and columns are so many elements apart.
inline Block float_block(const float* data, int64_t pitch, int64_t step = 1) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), pitch * 4, step * 4};
}

// A pitch for so many floats at which a column spreads over all the sets of a cache.
constexpr int64_t odd_lines(int64_t floats) {
  return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
}

// Hands out aligned arrays from some scratch, or from none to learn its size.
class Shelves {
 public:
  explicit Shelves(std::byte* scratch) : start_(reinterpret_cast<intptr_t>(scratch)) {}

  template <class T>
  T* take(int64_t count) {
    const intptr_t address = start_ + bytes_;
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  int64_t bytes() const { return bytes_; }

 private:
  intptr_t start_;
  int64_t bytes_ = 0;
};

}  // namespace rabbet::cpu
