// Ways to lay threads over a tensor, which several skeletons share.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

inline int64_t power_of_two(int64_t at_least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(at_least)));
}

// The top of an extent's class. Tiles are chosen for that, so that a range of sizes takes few. The
// tops are 2^n and 25 * 2^n, which the pixels of pictures of 224 and 320 nearly fill.
inline int64_t size_class(int64_t extent) {
  const int64_t top = power_of_two(extent), middle = top * 25 / 32;
  return extent <= middle ? middle : top;
}

// The widest vector that divides an extent, of at most `most` elements, a power of two.
inline int64_t widest(int64_t extent, int64_t most) { return std::gcd(extent, most); }

// Elements in the widest load or store.
constexpr int64_t kFloats = kVectorBytes / 4, kHalves = kVectorBytes / 2;

// How many threads it takes to keep the device busy.
inline int64_t busy_threads(const Writer& k) {
  constexpr int64_t kThreadsOfUnit = 512;  // Some compute while the others wait for memory.
  return k.limits.units * kThreadsOfUnit;
}

// The product of some extents.
int64_t count_over(const Shape& shape, const Dims& axes);
Dims other_axes(const Shape& shape, const Dims& axes);

// The type in which elements are summed.
DType sum_type(DType dtype);
// What max, or else min, starts from.
std::string extreme(DType dtype, bool for_max);

// Whether tiles may go through local memory, in groups of that size. CUDA's arrays end at 48 KiB.
inline bool fits_local_memory(const DeviceLimits& limits, int64_t threads, int64_t bytes) {
  return limits.fast_local && limits.barrier_loops && threads <= limits.group_threads &&
         bytes < std::min<int64_t>(limits.local_bytes, 48 << 10);
}
// Declares `Four`, a vector in local memory: a `whole`, or its `part`s. The whole is `spread` over
// an array in registers, and `joined` from one.
void declare_four(Writer& k, DType dtype);

// The widest vector that suits the last axis of `shape`.
int64_t row_width(const Writer& k, const Shape& shape);

// Launches one thread for each `width` elements, and declares the coordinates, outermost first.
Point each_item(Writer& k, const std::string& name, const Shape& shape,
                const std::vector<Coordinate>& coordinates, int64_t width = 1);
// The same with `row` over all the axes but the last, and `column`.
Point each_vector(Writer& k, const std::string& name, const Shape& shape);

// Declares where tap `tap` of output position `row` reads the input: `at1`, `at2`, ... and
// `inside`. The point lacks its channel.
Point window_point(Writer& k, const Window& window, const Shape& input, const Shape& output,
                   bool transposed = false);
// From the anchor's first operand to its result.
inline Point window_point(Writer& k, const Window& window, bool transposed = false) {
  return window_point(k, window, k.operand_shape(0), k.result().shape, transposed);
}
// Opens a loop over each `tap` of a transposed window that the strides let reach the result's
// `row`.
void open_meeting_taps(Writer& k, const Window& window);
// The first such tap along an axis, of the result's pixel 0.
inline int64_t first_meeting_tap(const Window& window, size_t axis) {
  const int64_t stride = window.strides[axis];
  return (window.before[axis] % stride + stride) % stride;
}

}  // namespace rabbet::gpu
