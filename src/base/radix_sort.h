// Sorts by whole numbers, in linear time.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

namespace rabbet {

struct Keyed {
  int64_t key, position;
};

// Ascending, and equal keys keep their order. `spare` has room for as many.
void sort_by_key(std::span<Keyed> list, Keyed* spare);

// A key that sorts as the number does. NaN is the largest, and the two zeros are equal.
template <class T>
int64_t sort_key(T x) {
  if constexpr (std::is_integral_v<T>) {
    return std::is_same_v<T, uint64_t> ? static_cast<int64_t>(x) ^ INT64_MIN : x;
  } else {
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    constexpr Bits kMost = std::numeric_limits<Bits>::max();
    const int64_t bits = std::bit_cast<Bits>(x), sign = bits >> 63;
    return std::isnan(x) ? kMost : ((bits & kMost) ^ sign) - sign;
  }
}

}  // namespace rabbet
