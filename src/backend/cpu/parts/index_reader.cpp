#include "backend/cpu/parts/index_reader.h"

#include <algorithm>

#include "backend/cpu/simd/indices.h"
#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

// Fewer are not worth a call.
constexpr int64_t kLeastIndicesForVectors = 16;

template <class T>
void check_indices(const T* given, int64_t count, int64_t extent, int32_t* places) {
  const auto take = sizeof(T) == 4 ? indices().take_int32 : indices().take_int64;
  int64_t i = count < kLeastIndicesForVectors ? 0 : take(given, count, extent, places);
  for (; i < count; ++i) {
    const int64_t index = given[i];
    places[i] =
        static_cast<int32_t>(index >= 0 && index < extent ? index : checked_index(index, extent));
  }
}

}  // namespace

IndexReader::IndexReader(const Operand& indices, const Shape& data, int64_t axis)
    : indices_(indices), extent_(data[axis]), stride_(Around(data, axis).inner) {
  int64_t stride = 1;
  for (int64_t i = std::ssize(data) - 1; i >= 0; stride *= data[i--]) {
    const Axis next{indices.shape[i], i == axis ? 0 : stride};
    if (next.extent == 1) continue;
    if (!axes_.empty() && axes_.back().extent * axes_.back().step == next.step) {
      axes_.back().extent *= next.extent;
    } else {
      axes_.push_back(next);
    }
  }
  while (axes_.size() < 2) axes_.push_back({1, 0});
}

void IndexReader::read(const Worker& worker, int64_t first, int64_t count, int32_t* places) const {
  if (indices_.dtype == DType::i32) {
    check_indices(indices_.data<int32_t>(worker) + first, count, extent_, places);
  } else {
    check_indices(indices_.data<int64_t>(worker) + first, count, extent_, places);
  }
  if (!axes_.empty()) add_lines(first, count, places);
}

// What the other axes add is worked out for each plane of the two innermost.
void IndexReader::add_lines(int64_t first, int64_t count, int32_t* places) const {
  const auto [width, step] = axes_[0];
  const auto [height, pitch] = axes_[1];
  const int64_t stride = stride_;
  int64_t column = first % width, row = first / width % height;
  for (int64_t plane = first / width / height; count > 0; ++plane, row = 0) {
    int64_t corner = 0, rest = plane;
    for (size_t i = 2; i < axes_.size(); rest /= axes_[i++].extent)
      corner += rest % axes_[i].extent * axes_[i].step;
    for (; row < height && count > 0; ++row, column = 0) {
      const int64_t n = std::min(count, width - column),
                    start = corner + row * pitch + column * step;
      if (n >= kLeastIndicesForVectors) {
        indices().spread(places, n, stride, start, step);
      } else {
        for (int64_t i = 0; i < n; ++i)
          places[i] = static_cast<int32_t>(places[i] * stride + start + i * step);
      }
      places += n;
      count -= n;
    }
  }
}

}  // namespace rabbet::cpu
