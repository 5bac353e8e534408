// Vectors for host code, of the width that every processor has.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace rabbet {

constexpr int64_t kLanes = 4;
using FloatLanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using MaskLanes = decltype(FloatLanes{} < FloatLanes{});  // -1 where a comparison holds.

inline FloatLanes load_lanes(const float* from) {
  FloatLanes lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

inline bool any_lane(MaskLanes mask) {
  const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(mask);
  return (low | high) != 0;
}

}  // namespace rabbet
