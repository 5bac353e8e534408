#include "ops/overlap_add.h"

#include <algorithm>

#include "base/watch.h"
#include "ir/windows.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/host_code.h"
#include "ops/lanes.h"

namespace rabbet {
namespace {

constexpr int64_t kLongestListedLine = 12, kLeastListedPlanes = 8, kMostListed = UINT16_MAX;

// The blocks whose tap lies in the image, along one axis. Places count elements.
struct Overlap {
  int64_t from, from_step, to, to_step, count;
};

template <class T>
[[gnu::always_inline]] inline void add_line(T* y, int64_t step, const T* x, int64_t count) {
  int64_t i = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; step == 1 && i + kLanes <= count; i += kLanes) {
      const FloatLanes sum = load_lanes(y + i) + load_lanes(x + i);
      std::memcpy(y + i, &sum, sizeof sum);
    }
    for (; step == 2 && i + kLanes < count; i += kLanes) {
      const FloatLanes some = load_lanes(x + i), none{};
      const FloatLanes low =
          load_lanes(y + 2 * i) + __builtin_shufflevector(some, none, 0, 4, 1, 5);
      const FloatLanes high =
          load_lanes(y + 2 * i + kLanes) + __builtin_shufflevector(some, none, 2, 6, 3, 7);
      std::memcpy(y + 2 * i, &low, sizeof low);
      std::memcpy(y + 2 * i + kLanes, &high, sizeof high);
    }
  }
  for (; i < count; ++i) y[i * step] += x[i];
}

// Calls `visit(to, from, axis)` for each line along the last axis.
template <class Visit>
void for_each_line(int64_t to, int64_t from, std::span<const Overlap> axes, const Visit& visit) {
  const Overlap first = axes[0], line = axes.back();
  to += first.to;
  from += first.from;
  if (axes.size() == 1) return visit(to, from, line);
  for (int64_t i = 0; i < first.count; ++i, to += first.to_step, from += first.from_step) {
    if (axes.size() == 2) {
      visit(to + line.to, from + line.from, line);
    } else {
      for_each_line(to, from, axes.subspan(1), visit);
    }
  }
}

template <class T>
void add_planes(const Tensor& result, const Tensor& columns, const Window& w, const Dims& blocks) {
  const Dims image(result.shape().begin() + 1, result.shape().end());
  const Dims from_strides = dense_strides(blocks), to_strides = dense_strides(image);
  const size_t axes = image.size();
  std::vector<Overlap> overlaps;  // Of each tap and axis.
  Dims tap(axes);
  Pace pace;
  do {
    for (size_t i = 0; i < axes; ++i) {
      const int64_t start = tap[i] * w.dilations[i] - w.before[i];
      const auto below = [&](int64_t limit) {
        return std::clamp<int64_t>(ceil_div(limit - start, w.strides[i]), 0, blocks[i]);
      };
      const int64_t first = below(0), count = below(image[i]) - first;
      overlaps.push_back({first * from_strides[i], from_strides[i],
                          count > 0 ? (start + first * w.strides[i]) * to_strides[i] : 0,
                          w.strides[i] * to_strides[i], count});
    }
    pace();
  } while (advance(tap, w.size));

  const int64_t pixels = count(image), each = count(blocks);
  const auto for_all_lines = [&](const auto& visit) {
    for (size_t at = 0; at < overlaps.size(); at += axes, pace(each))
      for_each_line(0, static_cast<int64_t>(at / axes) * each,
                    std::span(overlaps).subspan(at, axes), visit);
  };
  // Short lines cost more to find than to add, so their elements are listed once for all planes.
  const int64_t planes = result.shape()[0], terms = count(w.size) * each;
  std::vector<std::pair<uint16_t, uint16_t>> listed;
  if (blocks.back() <= kLongestListedLine && planes >= kLeastListedPlanes &&
      std::max(terms, pixels) <= kMostListed) {
    for_all_lines([&](int64_t to, int64_t from, const Overlap& line) {
      for (int64_t i = 0; i < line.count; ++i) listed.emplace_back(to + i * line.to_step, from + i);
    });
  }
  for (int64_t plane = 0; plane < planes; ++plane, pace(terms)) {
    const T* const x = static_cast<const T*>(columns.data()) + plane * terms;
    T* const y = static_cast<T*>(result.data()) + plane * pixels;
    std::fill_n(y, pixels, T{});
    for (const auto& [to, from] : listed) y[to] += x[from];
    if (!listed.empty()) continue;
    for_all_lines([&](int64_t to, int64_t from, const Overlap& line) {
      add_line(y + to, line.to_step, x + from, line.count);
    });
  }
}

// Windows that lie side by side only need their axes interleaved. The last one goes first, over all
// the blocks at once, since a single line of them may be too short for vectors.
Value tiled(Value x, const Window& window, const Dims& blocks, const Dims& image) {
  const int64_t axes = std::ssize(image), width = window.size.back();
  const Extent planes = x.dim(0);
  const Value lines =
      transposed(reshape(x, {planes, count(window.size) / width, width, count(blocks)}));
  Extents shape{planes},
      cells = joined(joined({planes}, Dims(window.size.begin(), window.size.end() - 1)), blocks);
  cells.back() *= width;
  Dims order{0}, after{0};
  for (int64_t i = 0; i < axes; ++i) {
    order.push_back(axes + i);
    if (i + 1 < axes) order.push_back(1 + i);
    shape.push_back(blocks[i] * window.size[i]);
    after.push_back(image[i] - blocks[i] * window.size[i]);
  }
  return pad(reshape(transpose(reshape(lines, cells), order), shape), Dims(axes + 1), after);
}

}  // namespace

Value overlap_add(Value x, const Window& window, const Dims& blocks, const Dims& image) {
  if (window.size == window.strides && is_all(window.dilations, 1) && is_unpadded(window)) {
    return tiled(x, window, blocks, image);
  }
  const DType dtype = is_float(x.dtype()) ? working_type(x.dtype()) : DType::i64;
  const auto compute = [=](Host& host, std::span<const Tensor> in) {
    Shape shape = image;
    shape.insert(shape.begin(), in[0].shape()[0]);
    const Tensor y = tensor_on(host, dtype, shape);
    (dtype == DType::f32   ? add_planes<float>
     : dtype == DType::f64 ? add_planes<double>
                           : add_planes<uint64_t>)(y, in[0], window, blocks);
    return std::vector{y};
  };
  return cast(call_host(x.builder(), compute, {dtype, joined({x.dim(0)}, image)}, {cast(x, dtype)}),
              x.dtype());
}

}  // namespace rabbet
