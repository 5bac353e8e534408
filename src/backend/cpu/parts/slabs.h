// A tensor around some neighbouring axes: `outer` slabs, each of `extent` rows of `inner` columns.
// Vectors lie along the extent if `inner` is 1, and else across the columns. Two remedies fill them
// where those are few: small slabs are tilted, and the rows of narrow ones are lumped together.
#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// Whether all axes between the first and the last are among them, or of extent 1.
inline bool are_neighbours(const Graph& graph, ValueId x, std::span<const int64_t> axes) {
  for (int64_t axis = axes.front(); axis < axes.back(); ++axis) {
    if (std::ranges::count(axes, axis) == 0 && graph.dim(x, axis) != 1) return false;
  }
  return true;
}

// The columns, or without any the extent.
inline Extent run_of_slabs(const Graph& graph, ValueId x, int64_t first, int64_t last) {
  Extent extent = 1, inner = 1;
  for (int64_t axis = first; axis < graph.rank(x); ++axis)
    (axis <= last ? extent : inner) *= graph.dim(x, axis);
  return inner == 1 ? extent : inner;
}

// Those runs may lie apart where they are the last axis.
inline Layout layout_of_slabs(const Graph& graph, ValueId x, int64_t first, int64_t last) {
  return always_equal(run_of_slabs(graph, x, first, last), graph.dim(x, -1)) ? Layout::pitched
                                                                             : Layout::dense;
}

// The elements from one of those runs to the next.
inline int64_t pitch_of_slabs(const Operand& x, const Around& shape) {
  const int64_t run = shape.inner == 1 ? shape.extent : shape.inner;
  return run == x.shape.back() && count(x.shape) > run
             ? Matrix(x, x.shape).pitch() / static_cast<int64_t>(size_of(x.dtype))
             : run;
}

// A tile holds element i of slab s at [i][s]. So it is one slab of as many times more columns.
constexpr int64_t kTileFloats = 2048, kMostTileColumns = 512;

// How many slabs of floats go into a tile, or 0 if they are better taken where they lie.
inline int64_t slabs_in_tile(const Around& shape, int64_t pitch, int64_t longest_extent) {
  const int64_t size = shape.extent * shape.inner;
  const bool small = shape.inner == 1 ? size <= longest_extent
                                      : pitch == shape.inner && shape.inner < kLineFloats &&
                                            size * kLineFloats <= kTileFloats;
  if (!small) return 0;
  return std::min(kTileFloats / size, kMostTileColumns / shape.inner) / kLineFloats * kLineFloats;
}

// A matrix whose rows lie `pitch` apart, into its dense transpose.
template <class T>
void tilt(T* to, const T* from, int64_t rows, int64_t columns, int64_t pitch) {
  constexpr int64_t kSize = sizeof(T);
  loops().copy({reinterpret_cast<std::byte*>(to), rows * kSize, kSize},
               {reinterpret_cast<std::byte*>(const_cast<T*>(from)), kSize, pitch * kSize}, columns,
               rows, kSize);
}

}  // namespace rabbet::cpu
