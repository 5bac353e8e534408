// The tensor is cut into blocks, and its axes, with those of a block after them,
// are stored one level each in some order. A level is dense or a list of the indices that it keeps.
#include "formats/tflite/sparse.h"

#include <algorithm>

#include "formats/tflite/model.h"
#include "formats/tflite/slots.h"

namespace rabbet::tflite {
namespace {

struct Level {
  bool is_sparse;
  int64_t extent, stride;
  Dims segments, indices;
};

Dims index_list(const FlatTable& level, int type_slot, int slot) {
  const FlatTable list = level.table(slot);
  switch (level.scalar<uint8_t>(type_slot)) {
    case kInt32List:
      return list.array<int32_t>(index_list_slot::values);
    case kUint16List:
      return list.array<uint16_t>(index_list_slot::values);
    default:
      return list.array<uint8_t>(index_list_slot::values);
  }
}

std::vector<Level> read_levels(const Shape& shape, const FlatTable& sparsity) {
  const Dims order = sparsity.array<int32_t>(sparsity_slot::order);
  const Dims block_map = sparsity.array<int32_t>(sparsity_slot::block_map);
  const std::vector<FlatTable> tables = sparsity.tables(sparsity_slot::levels);
  const Dims axes = iota(std::ssize(shape) + std::ssize(block_map));
  if (block_map.size() > shape.size() || tables.size() != axes.size() ||
      !std::ranges::is_permutation(order, axes)) {
    fail("the sparse order {} does not fit {}", text(order), text(shape));
  }
  Dims extents = shape, strides = dense_strides(shape);
  for (const int64_t blocked : block_map) {
    const size_t axis = checked(blocked, shape.size(), "blocked axis");
    const int64_t block =
        tables[inverse(order)[extents.size()]].scalar<int32_t>(level_slot::dense_size);
    if (block <= 0 || extents[axis] % block != 0) {
      fail("sparse blocks of {} do not divide axis {} of {}", block, axis, text(shape));
    }
    extents.push_back(block);
    strides.push_back(strides[axis]);
    extents[axis] /= block;
    strides[axis] *= block;
  }
  std::vector<Level> levels;
  levels.reserve(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    levels.push_back({tables[i].flag(level_slot::format), extents[order[i]], strides[order[i]],
                      index_list(tables[i], level_slot::segments_type, level_slot::segments),
                      index_list(tables[i], level_slot::indices_type, level_slot::indices)});
  }
  return levels;
}

// Given where each entry of the level above starts in the dense tensor, gives the same for this.
Dims descend(const Level& level, const Dims& parents) {
  Dims offsets;
  if (!level.is_sparse) {
    for (const int64_t parent : parents) {
      for (int64_t i = 0; i < level.extent; ++i) offsets.push_back(parent + i * level.stride);
    }
    return offsets;
  }
  const Dims& segments = level.segments;
  if (segments.size() != parents.size() + 1 || segments[0] != 0 ||
      !std::ranges::is_sorted(segments) || segments.back() > std::ssize(level.indices)) {
    fail("the segments of a sparse tensor do not match its {} indices", level.indices.size());
  }
  for (size_t row = 0; row < parents.size(); ++row) {
    if (segments[row + 1] - segments[row] > level.extent) fail("a sparse row is too long");
    for (int64_t i = segments[row]; i < segments[row + 1]; ++i) {
      const int64_t index = checked(level.indices[i], level.extent, "sparse index");
      offsets.push_back(parents[row] + index * level.stride);
    }
  }
  return offsets;
}

}  // namespace

Tensor densify(const Type& type, const FlatTable& sparsity, const Tensor& values) {
  Dims offsets{0};
  for (const Level& level : read_levels(type.shape, sparsity)) offsets = descend(level, offsets);
  if (std::ssize(offsets) > values.size()) {
    fail("a sparse tensor names {} values, but its buffer has {}", offsets.size(), values.size());
  }
  Tensor dense(type.dtype, type.shape);
  auto* to = static_cast<std::byte*>(dense.data());
  const auto* from = static_cast<const std::byte*>(values.data());
  const size_t size = size_of(type.dtype);
  std::fill_n(to, dense.bytes(), std::byte{});
  for (size_t i = 0; i < offsets.size(); ++i) {
    std::memcpy(to + offsets[i] * size, from + i * size, size);
  }
  return dense;
}

}  // namespace rabbet::tflite
