// Vector routines that check, move and find indices.
#pragma once

#include "backend/cpu/isa.h"
#include "base/dtype.h"

namespace rabbet::cpu {

// `count_ranks` takes time by the square of its count, and at most so many.
constexpr int64_t kMostRanked = 128;

struct Indices {
  // Copy whole vectors of indices, with negative ones counted from the end, for as long as all lie
  // in [0, extent). They say how many that was.
  int64_t (*take_int32)(const void* indices, int64_t count, int64_t extent, int32_t* taken);
  int64_t (*take_int64)(const void* indices, int64_t count, int64_t extent, int32_t* taken);
  // places[i] = places[i] * stride + first + i * step
  void (*spread)(int32_t* places, int64_t count, int64_t stride, int64_t first, int64_t step);

  // Lists the positions of the elements that are above `*bar`, or else below it, or that cannot be
  // compared with it. It says how many they are.
  using Filter = int64_t (*)(const void* x, int64_t count, const void* bar, bool above,
                             int32_t* positions);
  Filter (*filter_of)(DType dtype);  // Null if there is none.
  // The place of each key once they are sorted, with equal ones in their order. Both arrays have
  // room for kMostRanked.
  void (*count_ranks)(const int64_t* keys, int64_t count, int64_t* ranks);
};
RABBET_ROUTINES(Indices, indices)

}  // namespace rabbet::cpu
