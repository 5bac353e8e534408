#include "backend/cpu/parts/panels.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/paired_filters.h"
#include "base/fork_mutex.h"
#include "ir/narrow.h"

namespace rabbet::cpu {
namespace {

// Fewer halves are packed as floats: they would save a page at most, and widening them for each
// block of rows would cost several percent.
constexpr int64_t kLeastNarrow = 2048;

constexpr int64_t kFloat = sizeof(float);

Block rows_of(void* panel, int64_t width, int64_t size = kFloat) {
  return {static_cast<std::byte*>(panel), width * size, size};
}

// The depth of some filters, as runs of evenly spaced elements.
struct DepthRuns {
  Dims extents, strides;  // Of the runs' starts.
  int64_t length = 1, step = 0;
};

DepthRuns depth_runs(const Shape& shape, const Dims& strides, bool channels_outside) {
  DepthRuns runs{{shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()}};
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

// Where filters[O, ..., C] lie once they are packed.
struct Panels {
  // The filters of a region that lie in one panel.
  struct PanelPart {
    int64_t column, columns;  // Within the region.
    int64_t offset, width;    // Of the region's first element, and of the panel, in elements.
  };

  // Along the depth, only a matrix is cut.
  std::vector<PanelPart> parts(const Region& region) const {
    std::vector<PanelPart> found;
    for (int64_t column = 0; column < region.shape[0]; column += found.back().columns) {
      const int64_t filter = region.starts[0] + column, own = filter % each,
                    lane = own % order.panel;
      const int64_t columns = std::min(order.panel, each - (own - lane));
      const int64_t width = round_up(columns, gemm().lanes);
      found.push_back({column, std::min(columns - lane, region.shape[0] - column),
                       filter / each * packed_size(depth, each) + (own - lane) * depth +
                           region.starts[1] * width + lane,
                       width});
    }
    return found;
  }

  void pack(std::byte* to, const Region& region, const Constant::Strided& from) const {
    const std::vector<PanelPart> all = parts(region);
    const DepthRuns runs = depth_runs(region.shape, from.strides, order.channels_outside);
    const int64_t column_stride = from.strides[0];
    const int64_t most_rows = column_stride == 1 ? kRowsPackedAtOnce : runs.length;
    const int64_t rows = count(runs.extents) * runs.length;
    Dims index(runs.extents.size());
    for (int64_t k = 0; k < rows; k += runs.length, advance(index, runs.extents)) {
      const int64_t start =
          std::inner_product(index.begin(), index.end(), runs.strides.begin(), int64_t{0});
      for (int64_t row = 0; row < runs.length; row += most_rows) {
        for (const PanelPart& part : all) {
          const int64_t offset = start + row * runs.step + part.column * column_stride;
          loops().copy(
              rows_of(to + (part.offset + (k + row) * part.width) * size, part.width, size),
              {const_cast<std::byte*>(from.data) + offset * size, runs.step * size,
               column_stride * size},
              std::min(most_rows, runs.length - row), part.columns, size);
        }
      }
    }
    if (scales.empty()) return;
    for (const PanelPart& part : all) {
      const Block packed = rows_of(to + part.offset * size, part.width);
      const Block blocks[] = {
          packed, packed, rows_of(const_cast<float*>(&scales[region.starts[0] + part.column]), 0)};
      loops().find(Opcode::mul, DType::f32, DType::f32)(blocks, rows, part.columns);
    }
  }

  void unpack(const std::byte* from, const Region& region, const Tensor& to) const {
    const auto lock =
        balancing ? std::unique_lock<std::mutex>(*balancing) : std::unique_lock<std::mutex>();
    // In a panel the filters come last, and the channels perhaps first.
    Dims axes = axes_between(1, std::ssize(region.shape));
    if (order.channels_outside) std::rotate(axes.begin(), axes.end() - 1, axes.end());
    axes.push_back(0);
    const Dims to_strides = dense_strides(region.shape);
    for (const PanelPart& part : parts(region)) {
      Shape shape = permuted(region.shape, axes);
      shape.back() = part.width;
      const Dims strides = dense_strides(shape);
      shape.back() = part.columns;
      copy_strided(static_cast<std::byte*>(to.data()) + part.column * to_strides[0] * size,
                   permuted(to_strides, axes), from + part.offset * size, strides, shape, size);
    }
    const BalanceLayout layout(depth, each);
    const float* units = balancing && layout.is_balanced(from) ? layout.find(from).units : nullptr;
    if (units == nullptr && scales.empty()) return;
    for (int64_t column = 0; column < region.shape[0]; ++column) {
      const int64_t filter = region.starts[0] + column;
      const float unit = units != nullptr ? units[filter] : 1;
      const float scale = scales.empty() ? 1 : scales[filter];
      for (float& weight : to.as<float>().subspan(column * to_strides[0], to_strides[0]))
        weight = weight * unit / scale;
    }
  }

  void balance(std::byte* packed) const {
    const std::lock_guard lock(*balancing);
    BalanceLayout(depth, each).balance(packed);
  }

  FilterOrder order;
  int64_t each, depth;        // Of one group.
  int64_t size;               // Of an element.
  std::vector<float> scales;  // Empty for ones, and for halves.
  // If they are paired. Another plan may unpack them meanwhile.
  std::shared_ptr<ForkMutex> balancing;
};

}  // namespace

int64_t packed_size(int64_t depth, int64_t columns) {
  return depth * round_up(columns, gemm().lanes);
}

void pack_panels(void* to, Block from, int64_t depth, int64_t columns, int64_t size) {
  for (int64_t column = 0; column < columns; column += gemm().panel) {
    const int64_t some = std::min(gemm().panel, columns - column);
    const int64_t width = round_up(some, gemm().lanes);
    std::byte* panel = static_cast<std::byte*>(to) + column * depth * size;
    if (width > some) std::fill_n(panel, depth * width * size, std::byte{0});
    loops().copy(rows_of(panel, width, size),
                 {from.data + column * from.step, from.pitch, from.step}, depth, some, size);
  }
}

PackedFloats pack_filters(const Site& site, const Constant& filters, const Constant& scale,
                          FilterOrder order) {
  const Type& type = filters.type();
  const DType dtype = type.size() < kLeastNarrow ? DType::f32 : narrow_dtype(filters);
  const auto size = static_cast<int64_t>(size_of(dtype));
  const size_t rank = type.shape.size();
  const int64_t columns = type.shape[order.is_factor ? rank - 1 : 0], each = columns / order.groups;
  const int64_t depth = order.is_factor ? type.shape[rank - 2] : count(type.shape, 1, rank);
  const Constant packed_scale = dtype == DType::f32 ? scale : Constant();
  const WeightKey key{
      WeightKey::Form::panels,
      {filters.key(), key_if_any(packed_scale)},
      {order.groups, order.panel, order.channels_outside, order.is_factor, order.paired}};
  const auto source = [&] {
    const Constant ordered = order.is_factor ? as_filters(filters) : filters;
    return dtype == DType::f32 ? ordered : narrow_source(ordered);
  };
  const auto packer = [&] {
    const Panels panels{order,
                        each,
                        depth,
                        size,
                        packed_scale ? column_scales(packed_scale, columns) : std::vector<float>(),
                        order.paired ? std::make_shared<ForkMutex>() : nullptr};
    WeightPacker made{order.is_factor || rank == 2 ? Dims{0, 1} : Dims{0},
                      std::bind_front(&Panels::pack, panels),
                      std::bind_front(&Panels::unpack, panels), bool(packed_scale)};
    if (order.paired) made.finish = std::bind_front(&Panels::balance, panels);
    return made;
  };
  const int64_t bytes = order.paired ? BalanceLayout(depth, each).bytes()
                                     : order.groups * packed_size(depth, each) * size;
  return {site.packed(key, bytes, std::cref(source), std::cref(packer)), dtype,
          scale && !packed_scale ? pack_per_column(site, scale, columns) : nullptr};
}

int64_t packed_element_bytes(const Constant& filters) {
  if (!filters || filters.type().size() < kLeastNarrow) return kFloat;
  return static_cast<int64_t>(size_of(narrow_dtype(filters)));
}

// A panel that leaves the second cache is better read again as halves.
int64_t widened_bytes(const Stage& stage, int64_t element_bytes, int64_t rows, int64_t depth,
                      int64_t columns) {
  if (stage.frugal || rows <= 2 * kTileRows || element_bytes == kFloat) return 0;
  const int64_t bytes = packed_size(depth, std::min(columns, gemm().panel)) * kFloat;
  return bytes <= cache_bytes() / 2 ? round_up(bytes, kAlignment) : 0;
}

}  // namespace rabbet::cpu
