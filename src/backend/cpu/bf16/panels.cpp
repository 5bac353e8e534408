#include "backend/cpu/bf16/panels.h"

#include <algorithm>

#include "backend/cpu/parts/convolution.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kHalf = sizeof(uint16_t), kBf16GroupBytes = kBf16Group * kHalf;

// Into part of one panel, which is `width` columns wide.
void pack_groups(uint16_t* to, int64_t width, Block from, int64_t depth, int64_t columns) {
  if (from.pitch == kHalf || depth == 1) {
    const auto rows_at = [&](int64_t offset, int64_t pitch) {
      return Block{reinterpret_cast<std::byte*>(to + offset), pitch, kBf16GroupBytes};
    };
    const int64_t groups = depth / kBf16Group, whole = groups * kBf16Group;
    loops().copy(rows_at(0, width * kBf16GroupBytes), {from.data, kBf16GroupBytes, from.step},
                 groups, columns, kBf16GroupBytes);
    return loops().copy(rows_at(whole * width, kHalf),
                        {from.data + whole * kHalf, kHalf, from.step}, depth - whole, columns,
                        kHalf);
  }
  for (int64_t k = 0; k < depth; k += kBf16Group, from.data += kBf16Group * from.pitch)
    bf16_products().interleave(to + k * width, from, depth - k, columns);
}

// Filters without their last cast to bfloat16, if they have one.
Constant unrounded(const Constant& filters) {
  if (const auto* view = std::get_if<View>(filters.op()))
    return unrounded(filters.operands()[0]).viewed(*view);
  const auto* map = std::get_if<Map>(filters.op());
  const bool is_cast =
      map != nullptr && map->program.is_cast() && map->program.code[0].dtype == DType::f32;
  return is_cast ? filters.operands()[0] : filters;
}

// All groups' panels, which hold zeros at first.
struct Bf16Panels {
  // A block whose corner is at row k of a filter, where a group starts.
  void pack(uint16_t* to, Block from, int64_t k, int64_t filter, int64_t rows,
            int64_t columns) const {
    for (const int64_t end = filter + columns; filter < end; filter += columns) {
      const int64_t own = filter % each, lane = own % kBf16Panel;
      const int64_t all = std::min(kBf16Panel, each - (own - lane));
      const int64_t width = round_up(all, kBf16Side);
      columns = std::min(all - lane, end - filter);
      pack_groups(to + filter / each * bf16_packed_size(depth, each) +
                      (own - lane) * bf16_height(depth) + k * width + kBf16Group * lane,
                  width, from, rows, columns);
      from.data += columns * from.step;
    }
  }

  Dims padded_strides(Shape shape) const {
    if (shape.size() > 2) shape.back() = channels;
    return dense_strides(shape);
  }

  // Along the depth, only a matrix is cut.
  void pack_region(std::byte* to, const Region& region, const Constant::Strided& from) const {
    const int64_t rows = region.shape.size() > 2 ? depth : region.shape[1];
    if (rows == 0) return;
    Block block{const_cast<std::byte*>(from.data), from.strides[1] * kHalf, kHalf};
    std::vector<uint16_t> dense;
    if (region.shape.size() > 2 || from.strides[0] != 1) {
      if (const Dims strides = padded_strides(region.shape); strides != from.strides) {
        dense.resize(region.shape[0] * rows);
        block.data = reinterpret_cast<std::byte*>(dense.data());
        copy_strided(block.data, strides, from.data, from.strides, region.shape, kHalf);
      }
      block = {block.data, kHalf, rows * kHalf};
    }
    pack(reinterpret_cast<uint16_t*>(to), block, region.starts[1], region.starts[0], rows,
         region.shape[0]);
  }

  // The same for whole filters of float32. Most inputs have a mean, and a filter whose errors do
  // not cancel would add its share of that to every pixel, which no pool averages away.
  void round_region(std::byte* to, const Region& region, const Constant::Strided& from) const {
    const int64_t columns = region.shape[0];
    Dims strides = padded_strides(region.shape);
    for (int64_t& stride : strides) stride *= columns;
    strides[0] = 1;
    const Tensor wide(DType::f32, {depth, columns}), narrow(DType::bf16, {depth, columns});
    if (region.shape.back() < channels) std::ranges::fill(wide.as<float>(), 0.F);
    copy_strided(wide.data(), strides, from.data, from.strides, region.shape, sizeof(float));
    bf16_products().round_balanced(static_cast<uint16_t*>(narrow.data()), wide.as<float>().data(),
                                   depth, columns);
    pack(reinterpret_cast<uint16_t*>(to),
         {static_cast<std::byte*>(narrow.data()), columns * kHalf, kHalf}, 0, region.starts[0],
         depth, columns);
  }

  int64_t each, depth, channels;  // Of one group.
};

}  // namespace

void pack_bf16_panels(uint16_t* to, Block from, int64_t depth, int64_t columns) {
  if (bf16_height(depth) != depth || columns % kBf16Side != 0)
    std::fill_n(to, bf16_packed_size(depth, columns), 0);
  Bf16Panels{columns, depth, depth}.pack(to, from, 0, 0, depth, columns);
}

void multiply_bf16_rows(Bf16Rows a, const uint16_t* b, int64_t columns, float* const* c,
                        std::byte* room) {
  const int64_t height = bf16_height(a.run), pitch = bf16_pitch(a.run);
  const std::byte* rows[2 * kBf16Side];
  list_addresses(static_cast<void*>(rows), room, a.rows, pitch);
  bf16_products().line_up(a, {room, pitch, kHalf}, height);
  bf16_products().multiply({.rows = a.rows,
                            .columns = columns,
                            .depth = bf16_depth(a.run),
                            .a = rows,
                            .pitch = pitch,
                            .step = std::min(kBf16Step, height),
                            .b = b,
                            .height = height,
                            .c = reinterpret_cast<std::byte* const*>(c)});
}

const uint16_t* pack_bf16_filters(const Site& site, const Constant& filters, int64_t groups,
                                  bool is_factor, int64_t channels) {
  const Shape& shape = filters.type().shape;
  const size_t rank = shape.size();
  const Bf16Panels panels{shape[is_factor ? rank - 1 : 0] / groups,
                          (is_factor ? 1 : count(shape, 1, rank - 1)) * channels, channels};
  const auto source = [&] { return is_factor ? as_filters(filters) : unrounded(filters); };
  const auto packer = [&] {
    const bool rounds = source().type().dtype == DType::f32;
    return WeightPacker{.axes = is_factor ? Dims{0, 1} : Dims{0},
                        .pack = std::bind_front(
                            rounds ? &Bf16Panels::round_region : &Bf16Panels::pack_region, panels),
                        .granule = kBf16Group};
  };
  return reinterpret_cast<const uint16_t*>(
      site.packed({WeightKey::Form::bf16_panels, {filters.key()}, {groups, is_factor, channels}},
                  groups * bf16_packed_size(panels.depth, panels.each) * kHalf, std::cref(source),
                  std::cref(packer)));
}

}  // namespace rabbet::cpu
