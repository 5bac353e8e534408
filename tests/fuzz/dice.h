// Random choices that favour the edges.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>

namespace rabbet::fuzz {

class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  size_t below(size_t bound) { return generator_() % bound; }
  bool one_in(size_t odds) { return below(odds) == 0; }
  template <class List>
  auto& among(List& list) {
    return list[below(std::size(list))];
  }

  // Small, near `old`, or near a power of two.
  int64_t integer(int64_t old) {
    const uint64_t nudge = below(3) - 1;
    constexpr int kPowers[] = {4, 7, 8, 12, 15, 16, 24, 30, 31, 31, 32, 33, 47, 62, 63, 63, 63};
    switch (below(5)) {
      case 0:
        return static_cast<int64_t>(old + nudge);
      case 1:
        return static_cast<int64_t>(below(24)) - 6;
      case 2:
        return static_cast<int64_t>(below(4)) - 1;
      default:
        return static_cast<int64_t>(((one_in(4) ? ~uint64_t{0} : 1) << among(kPowers)) + nudge);
    }
  }

  float real() {
    constexpr float kEdges[] = {0,   0.5F, 1,    2,     3.7F,  1e-3F,    1e-20F, 1e-44F,
                                300, 1e6F, 3e9F, 1e19F, 3e38F, INFINITY, NAN};
    return among(kEdges) * (one_in(4) ? -1.0F : 1.0F);
  }

  // Changes one element of `width` bytes, as an integer or as a float.
  void change_element(void* elements, size_t bytes, size_t width, bool is_real) {
    if (bytes < width) return;
    char* at = static_cast<char*>(elements) + below(bytes / width) * width;
    int64_t whole = 0;
    std::memcpy(&whole, at, width);
    whole = integer(whole);
    const float number = real();
    std::memcpy(at, is_real && width == sizeof number ? static_cast<const void*>(&number) : &whole,
                width);
  }

 private:
  std::minstd_rand generator_;
};

}  // namespace rabbet::fuzz
