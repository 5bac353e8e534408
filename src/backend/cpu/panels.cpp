#include "backend/cpu/panels.h"

#include <algorithm>

#include "backend/cpu/epilogue.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kFloat = sizeof(float);

Block rows_of(float* panel, int64_t width) {
  return {reinterpret_cast<std::byte*>(panel), width * kFloat, kFloat};
}

// The depth of some filters, as runs of evenly spaced elements.
struct Runs {
  Dims extents, strides;  // Of the runs' starts.
  int64_t length = 1, step = 0;
};

Runs depth_runs(const Shape& shape, const Dims& strides, bool channels_outside) {
  Runs runs{{shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()}};
  for (Dims* dims : {&runs.extents, &runs.strides}) {
    if (channels_outside) std::rotate(dims->begin(), dims->end() - 1, dims->end());
  }
  for (; !runs.extents.empty(); runs.extents.pop_back(), runs.strides.pop_back()) {
    if (runs.length == 1) runs.step = runs.strides.back();
    if (runs.extents.back() > 1 && runs.strides.back() != runs.step * runs.length) break;
    runs.length *= runs.extents.back();
  }
  return runs;
}

void pack_panel(float* to, const std::byte* from, int64_t column_stride, const Runs& runs,
                const float* scales, int64_t columns) {
  const int64_t width = round_up(columns, gemm().lanes);
  const int64_t depth = count(runs.extents) * runs.length;
  if (width > columns) std::fill_n(to, depth * width, 0.F);
  Dims index(runs.extents.size());
  for (int64_t k = 0; k < depth; k += runs.length, advance(index, runs.extents)) {
    int64_t start = 0;
    for (size_t i = 0; i < index.size(); ++i) start += index[i] * runs.strides[i];
    loops().copy(
        rows_of(to + k * width, width),
        {const_cast<std::byte*>(from) + start * kFloat, runs.step * kFloat, column_stride * kFloat},
        runs.length, columns, kFloat);
  }
  if (scales == nullptr) return;
  const Block blocks[] = {rows_of(to, width), rows_of(to, width),
                          rows_of(const_cast<float*>(scales), 0)};
  loops().find(Opcode::mul, DType::f32, DType::f32)(blocks, depth, columns);
}

}  // namespace

int64_t packed_size(int64_t depth, int64_t columns) {
  return depth * round_up(columns, gemm().lanes);
}

void pack_panels(float* to, Block from, int64_t depth, int64_t columns) {
  for (int64_t column = 0; column < columns; column += gemm().panel) {
    const int64_t some = std::min(gemm().panel, columns - column);
    const int64_t width = round_up(some, gemm().lanes);
    float* panel = to + column * depth;
    if (width > some) std::fill_n(panel, depth * width, 0.F);
    loops().copy(rows_of(panel, width), {from.data + column * from.step, from.pitch, from.step},
                 depth, some, kFloat);
  }
}

const float* pack_filters(const Site& site, const Constant& filters, const Constant& scale,
                          FilterOrder order) {
  const int64_t groups = order.groups;
  const Shape& shape = filters.type().shape;
  const int64_t each = shape[0] / groups;
  const int64_t depth = count(shape, 1, shape.size());
  const int64_t group_size = packed_size(depth, each);
  const uint64_t key = mix(mix(mix(filters.key(), scale ? scale.key() : 0), groups),
                           order.channels_outside ? -order.panel : order.panel);
  return reinterpret_cast<const float*>(
      site.packed(key, groups * group_size * kFloat, [&](std::byte* memory) {
        const Constant::Strided source = filters.view();
        const Runs runs = depth_runs(shape, source.strides, order.channels_outside);
        const std::vector<float> scales = column_scales(scale, shape[0]);
        for (int64_t g = 0; g < groups; ++g) {
          for (int64_t column = 0; column < each; column += order.panel) {
            const int64_t filter = g * each + column;
            pack_panel(reinterpret_cast<float*>(memory) + g * group_size + column * depth,
                       source.data + filter * source.strides[0] * kFloat, source.strides[0], runs,
                       scale ? &scales[filter] : nullptr, std::min(order.panel, each - column));
          }
        }
        filters.release();
      }));
}

}  // namespace rabbet::cpu
