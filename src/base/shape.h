// Arithmetic on extents, strides and permutations.
#pragma once

#include <optional>

#include <rabbet/tensor.hpp>

namespace rabbet {

// One number an axis: extents, strides in elements, or axis numbers.
using Dims = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// These fail on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

// The product of the extents; fails if one is negative or the tensor could not be addressed.
int64_t count(std::span<const int64_t> shape);
// The product of the extents from `first` up to, not including, `last`.
inline int64_t count(const Dims& shape, size_t first, size_t last) {
  return count(std::span(shape).subspan(first, last - first));
}

// A dense tensor as [outer, extent, inner], around the axes from `first` to `last`.
struct Around {
  Around(const Dims& shape, size_t first, size_t last)
      : outer(count(shape, 0, first)),
        extent(count(shape, first, last + 1)),
        inner(count(shape, last + 1, shape.size())) {}
  Around(const Dims& shape, size_t axis) : Around(shape, axis, axis) {}
  int64_t at(int64_t o, int64_t e, int64_t i) const { return (o * extent + e) * inner + i; }

  int64_t outer, extent, inner;
};

Dims dense_strides(const Dims& shape);
// The strides, or else dense ones, but 0 along axes of extent 1, so that those broadcast.
Dims broadcast_strides(const Dims& shape, Dims strides);
inline Dims broadcast_strides(const Dims& shape) {
  return broadcast_strides(shape, dense_strides(shape));
}
// Axes of extent 1 may have any stride.
bool is_dense(const Dims& shape, const Dims& strides);

// Counts a negative axis from the end; fails if it is out of range.
int64_t normal_axis(int64_t axis, int64_t rank);

// From `first` up to, not including, `last`.
Dims axes_between(int64_t first, int64_t last);
inline Dims iota(int64_t size) { return axes_between(0, size); }
// result[i] = dims[order[i]]
Dims permuted(const Dims& dims, const Dims& order);
Dims inverse(const Dims& order);

// "[1,3,224,224]"
std::string text(std::span<const int64_t> dims);

// Steps a row-major index; false once it has wrapped around to zero.
bool advance(Dims& index, const Dims& shape);

// Copies between any two layouts. Strides count elements; nothing need be aligned.
void copy_strided(void* to, const Dims& to_strides, const void* from, const Dims& from_strides,
                  const Dims& shape, size_t element_size);

constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019;
  hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
  return hash ^ (hash >> 29);
}
uint64_t mix(uint64_t hash, std::span<const int64_t> values);

}  // namespace rabbet
