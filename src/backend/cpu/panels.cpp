#include "backend/cpu/panels.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/epilogue.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kFloat = sizeof(float);
// So many floats are worth waking the other threads for.
constexpr int64_t kLeastShared = 64 << 10;

Block rows_of(float* panel, int64_t width) {
  return {reinterpret_cast<std::byte*>(panel), width * kFloat, kFloat};
}

// The depth of some filters, as runs of evenly spaced elements.
struct Runs {
  Dims extents, strides;  // Of the runs' starts.
  int64_t length = 1, step = 0;
  bool dense = false;  // One filter lies in one piece, in whatever order.
};

Runs depth_runs(const Shape& shape, const Dims& strides, bool channels_outside) {
  Runs runs{{shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()}};
  int64_t reach = 1;
  for (size_t i = 1; i < shape.size(); ++i)
    reach += (shape[i] - 1) * std::max<int64_t>(strides[i], 0);
  runs.dense = reach == count(runs.extents);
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

// Neighbouring panels of one group.
struct Part {
  float* to;
  const std::byte* from;
  const float* scales;
  int64_t columns;
};

// Reads in the order of the addresses, which the processor fetches ahead; a transposition's many
// short streams would each wait for the memory.
void fetch(const std::byte* from, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) {
    [[maybe_unused]] const std::byte touched = static_cast<const volatile std::byte*>(from)[i];
  }
}

void pack_part(const Part& part, int64_t panel, int64_t column_stride, const Runs& runs) {
  const int64_t depth = count(runs.extents) * runs.length;
  if (column_stride == depth && runs.dense) fetch(part.from, part.columns * depth * kFloat);
  const int64_t last = (part.columns - 1) / panel * panel;
  if (part.columns % gemm().lanes != 0)
    std::fill_n(part.to + last * depth, packed_size(depth, part.columns - last), 0.F);
  // Where columns are neighbours, all panels take a few rows before the next are read.
  const int64_t most_rows = column_stride == 1 ? 16 : runs.length;
  Dims index(runs.extents.size());
  for (int64_t k = 0; k < depth; k += runs.length, advance(index, runs.extents)) {
    const int64_t start =
        std::inner_product(index.begin(), index.end(), runs.strides.begin(), int64_t{0});
    for (int64_t row = 0; row < runs.length; row += most_rows) {
      for (int64_t column = 0; column < part.columns; column += panel) {
        const int64_t columns = std::min(panel, part.columns - column);
        const int64_t width = round_up(columns, gemm().lanes);
        const int64_t offset = start + row * runs.step + column * column_stride;
        loops().copy(rows_of(part.to + column * depth + (k + row) * width, width),
                     {const_cast<std::byte*>(part.from) + offset * kFloat, runs.step * kFloat,
                      column_stride * kFloat},
                     std::min(most_rows, runs.length - row), columns, kFloat);
      }
    }
  }
  for (int64_t column = 0; part.scales != nullptr && column < part.columns; column += panel) {
    const int64_t columns = std::min(panel, part.columns - column);
    const Block packed = rows_of(part.to + column * depth, round_up(columns, gemm().lanes));
    const Block blocks[] = {packed, packed, rows_of(const_cast<float*>(part.scales) + column, 0)};
    loops().find(Opcode::mul, DType::f32, DType::f32)(blocks, depth, columns);
  }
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
        const int64_t stride = source.strides[0];
        const int64_t columns = stride == 1 ? 256 : order.panel;
        const int64_t parts = ceil_div(each, columns);
        const int threads = groups * group_size < kLeastShared ? 1 : site.threads;
        ThreadPool::Lease(site.pool).run(groups * parts, threads, [&](int64_t task, int) {
          const int64_t group = task / parts, column = task % parts * columns;
          const int64_t filter = group * each + column;
          pack_part({reinterpret_cast<float*>(memory) + group * group_size + column * depth,
                     source.data + filter * stride * kFloat, scale ? &scales[filter] : nullptr,
                     std::min(columns, each - column)},
                    order.panel, stride, runs);
        });
        filters.release();
      }));
}

}  // namespace rabbet::cpu
