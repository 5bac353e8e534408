#include "backend/cpu/parts/block_panels.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cpu/simd/block_packing.h"
#include "backend/cpu/simd/block_products.h"
#include "backend/cpu/simd/gemm.h"
#include "base/error.h"
#include "ir/slices.h"

namespace rabbet::cpu {
namespace {

const BlockMatMul& blocks_of(const Node& node) {
  return node.as<BlockGradient>() ? node.as<BlockGradient>()->blocks : *node.as<BlockMatMul>();
}

int64_t depth_of(const Graph& graph, const Node& node) {
  return graph.dim(node.as<BlockGradient>() ? node.outputs[0] : node.inputs[0], -1);
}

// Some bits of the block that holds a piece's value, among the piece's bytes.
BitRange in_piece(const BlockFormat& format, int64_t value, BitRange range) {
  range.byte += value / format.values * format.bytes;
  return range;
}

BitRange code_part(const BlockFormat& format, const BitField& field, int64_t value) {
  return in_piece(format, value, field.at(value % format.values));
}

PieceMap::Part map_part(const BlockFormat& format, const BitField& field) {
  PieceMap::Part part;
  for (int64_t q = 0; q < std::ssize(part.first); ++q)
    part.first[q] = code_part(format, field, 4 * q);
  part.side_by_side = code_part(format, field, 1).byte == part.first[0].byte;
  return part;
}

PieceMap map_piece(const BlockFormat& format) {
  PieceMap map{.low = map_part(format, format.low),
               .high = map_part(format, format.high),
               .code_flip = format.code_bias.flip,
               .bytes = kPieceValues / format.values * format.bytes,
               .negates_offsets = format.offset_sign > 0,
               .multiplier_bias = format.multiplier_bias};
  for (; format.scale && map.spans * format.values < kPieceValues; ++map.spans) {
    map.scales[map.spans] = map.spans * format.bytes + *format.scale;
    map.offsets[map.spans] = map.spans * format.bytes + format.offset.value_or(0);
  }
  for (int64_t g = 0; format.multiplier != nullptr && g * format.group < kPieceValues; ++g) {
    map.multipliers[g] = format.multiplier(g);
    if (format.minimum != nullptr) map.minima[g] = format.minimum(g);
  }
  return map;
}

// The numbers of one column.
class PackedColumn {
 public:
  PackedColumn(const BlockLayout& layout, const std::byte* panels, int64_t column)
      : layout_(layout),
        lanes_(gemm().lanes),
        lane_(column % lanes_),
        panel_(const_cast<std::byte*>(panels) + (column - lane_) * layout.column_bytes()) {}

  // Number i of one piece's plane, which starts as BlockLayout::Planes says.
  template <class T>
  T& at(int64_t piece, int64_t plane, int64_t i) const {
    return reinterpret_cast<T*>(panel_ +
                                (piece * layout_.whole.end + plane) * lanes_)[i * lanes_ + lane_];
  }

  int64_t code(int64_t piece, int64_t value) const {
    const int64_t low = low_plane_bits(layout_.bits), q = value / 4 % kBlockQuads;
    const auto part = [&](int64_t first, int64_t width) {
      const int64_t vector = value / kBlockValues * layout_.bits + first + q % width;
      const uint32_t quad = at<uint32_t>(piece, layout_.piece(piece).codes, vector);
      return quad >> (value % 4 * 8 + q / width * width) & ((1 << width) - 1);
    };
    return part(0, low) | (layout_.bits > low ? part(low, layout_.bits - low) << low : 0);
  }

 private:
  const BlockLayout& layout_;
  int64_t lanes_, lane_;
  std::byte* panel_;
};

// The file's bytes again, from their packed form.
void unpack_row(const BlockFormat& format, const BlockLayout& layout, const PieceMap& map,
                const PackedColumn& column, std::span<uint8_t> row) {
  for (int64_t i = 0; i < layout.pieces(); ++i) {
    const BlockLayout::Planes& planes = layout.piece(i);
    const int64_t values = planes.blocks * kBlockValues;
    const auto put = [&](const SplitNumber& where, int64_t number) {
      for (const BitRange& range : {where.low, where.high}) {
        if (const int64_t byte = i * map.bytes + range.byte; byte < std::ssize(row))
          row[byte] |= (number & range.mask()) << range.shift;
        number >>= range.width;
      }
    };
    const auto put_half = [&](int64_t byte, int64_t bits) {
      put({{byte, 0, 8}, {byte + 1, 0, 8}}, bits);
    };
    for (int64_t k = 0; k < values; ++k)
      put({code_part(format, format.low, k), code_part(format, format.high, k)},
          column.code(i, k) ^ map.code_flip);
    if (!format.scale) continue;
    for (int64_t s = 0; s * layout.span < values; ++s) {
      put_half(map.scales[s], column.at<uint16_t>(i, 0, s));
      if (layout.has_offsets)
        put_half(map.offsets[s],
                 column.at<uint16_t>(i, planes.offsets, s) ^ (map.negates_offsets ? kHalfSign : 0));
    }
    for (int64_t g = 0; layout.has_multipliers && g * layout.group < values; ++g) {
      const Bias bias = map.multiplier_bias;
      put(map.multipliers[g],
          (column.at<uint8_t>(i, planes.multipliers, g) + bias.zero) ^ bias.flip);
      if (layout.has_minima)
        put(map.minima[g], column.at<uint8_t>(i, planes.minima, g) >> (layout.in_nibbles ? 4 : 0));
    }
  }
}

// The scales and zero points of bare codes, a slice of rows at a time.
class BareFactors {
 public:
  BareFactors(const Graph& graph, const Node& node, const BlockLayout& layout)
      : layout_(layout),
        group_(blocks_of(node).group),
        shift_(blocks_of(node).format->code_bias.zero - layout.zero) {
    for (size_t i = 2; i < node.inputs.size(); ++i)
      slicers_.emplace_back(graph.constant(node.inputs[i]), Dims{0});
  }

  void pack(std::byte* panels, int64_t first, int64_t rows) const {
    const Tensor scales = slice(0, first, rows, layout_.scale_bytes == 2 ? DType::f16 : DType::f32);
    const Tensor zeros =
        slicers_.size() == 1
            ? Tensor()
            : slice(1, first, rows, layout_.has_offsets ? std::optional(DType::f32) : std::nullopt);
    const int64_t groups = scales.shape()[1];
    const int64_t zero_sign =
        zeros && is_signed(zeros.dtype()) ? 1 << (bits_of(zeros.dtype()) - 1) : 0;
    for (int64_t i = 0; i < layout_.pieces(); ++i) {
      const BlockLayout::Planes& planes = layout_.piece(i);
      const int64_t values = planes.blocks * kBlockValues, sharing = layout_.span / layout_.group;
      for (int64_t s = 0; s * layout_.span < values; ++s) {
        const int64_t group = std::min((i * kPieceValues + s * layout_.span) / group_, groups - 1);
        const int64_t end = std::min((s + 1) * sharing, values / layout_.group);
        for (int64_t row = 0; row < rows; ++row) {
          const PackedColumn column(layout_, panels, first + row);
          const int64_t at = row * groups + group;
          if (layout_.scale_bytes == 2) {
            column.at<uint16_t>(i, 0, s) = scales.as<uint16_t>()[at];
          } else {
            column.at<float>(i, 0, s) = scales.as<float>()[at];
          }
          if (layout_.has_offsets)
            column.at<float>(i, planes.offsets, s) =
                (zeros.as<float>()[at] + static_cast<float>(shift_)) * scales.as<float>()[at];
          if (!layout_.has_minima) continue;
          const int64_t zero = zeros ? (zeros.as<uint8_t>()[at] ^ zero_sign) - zero_sign : 0;
          if (!std::in_range<int8_t>(zero + shift_))
            fail("the zero point {} lies outside codes of {} bits", zero, layout_.bits);
          for (int64_t g = s * sharing; g < end; ++g)
            column.at<int8_t>(i, planes.minima, g) = static_cast<int8_t>(zero + shift_);
        }
      }
    }
  }

 private:
  Tensor slice(size_t i, int64_t first, int64_t rows, std::optional<DType> dtype) const {
    const Constant part = slicers_[i].slice(first, rows);
    if (!dtype || dtype == part.type().dtype) return part.load();
    Program program;
    program.results = {program.add({Opcode::cast, *dtype, {program.input(0, part.type().dtype)}})};
    return Constant::fold(Map{program}, {&part, 1}, part.type().shape, dtype).load();
  }

  BlockLayout layout_;
  int64_t group_, shift_;  // The second is what a zero point gains, since the layout has its own.
  std::vector<Slicer> slicers_;
};

WeightPacker block_packer(const Site& site, const BlockLayout& layout) {
  const Node& node = site.stage.anchor;
  const BlockFormat* format = blocks_of(node).format;
  const auto map = std::make_shared<const PieceMap>(map_piece(*format));
  const auto factors =
      format->scale ? nullptr : std::make_shared<const BareFactors>(site.graph, node, layout);
  WeightPacker packer{.axes = {0}, .granule = gemm().lanes};
  packer.pack = [=](std::byte* panels, const Region& region, Constant::Strided from) {
    const int64_t first = region.starts[0], rows = region.shape[0], row_bytes = region.shape[1];
    if (from.strides[1] != 1) {
      const std::shared_ptr<std::byte> dense = allocate_charged(rows * row_bytes);
      copy_strided(dense.get(), {row_bytes, 1}, from.data, from.strides, region.shape, 1);
      from = {dense.get(), {row_bytes, 1}, dense};
    }
    for (int64_t row = 0; row < rows; row += gemm().lanes) {
      block_packing().pack(layout, *map, from.data + row * from.strides[0], from.strides[0],
                           rows - row, row_bytes, panels + (first + row) * layout.column_bytes());
    }
    if (factors) factors->pack(panels, first, rows);
  };
  // Codes past the depth are lost.
  if (site.graph.shape(node.inputs[1])[1] / format->bytes * format->values > layout.depth)
    return packer;
  packer.unpack = [=](const std::byte* panels, const Region& region, const Tensor& to) {
    std::ranges::fill(to.as<uint8_t>(), 0);
    for (int64_t row = 0, size = region.shape[1]; row < region.shape[0]; ++row)
      unpack_row(*format, layout, *map, {layout, panels, region.starts[0] + row},
                 to.as<uint8_t>().subspan(row * size, size));
  };
  return packer;
}

// Bare codes are centred, which signed products of bytes need, and which keeps a zero point small.
void add_bare_factors(const Graph& graph, const Node& node, BlockLayout& layout) {
  const int64_t group = blocks_of(node).group;
  const bool has_zeros = node.inputs.size() > 3;
  layout.span = group >= depth_of(graph, node) ? kPieceValues : std::gcd(group, kPieceValues);
  layout.group = std::min(layout.span, kBlockValues);
  const int64_t centre = 1 << (layout.bits - 1);
  layout.has_offsets = has_zeros && !(is_integer(graph.dtype(node.inputs[3])) &&
                                      size_of(graph.dtype(node.inputs[3])) == 1);
  layout.has_minima = !layout.has_offsets && (has_zeros || layout.zero != centre);
  layout.zero = centre;
  layout.scale_bytes = graph.dtype(node.inputs[2]) == DType::f16 && !layout.has_offsets ? 2 : 4;
}

}  // namespace

std::optional<BlockLayout> block_layout(const Graph& graph, const Node& node) {
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (!graph.constant(node.inputs[i])) return {};
  }
  const BlockFormat& format = *blocks_of(node).format;
  BlockLayout layout{.depth = round_up(depth_of(graph, node), kBlockValues),
                     .bits = format.code_bits(),
                     .zero = format.code_bias.zero,
                     .levels = format.levels.empty() ? nullptr : format.levels.data(),
                     .group = format.group,
                     .span = format.values,
                     .has_offsets = format.offset.has_value(),
                     .has_multipliers = format.multiplier != nullptr,
                     .has_minima = format.minimum != nullptr};
  layout.in_nibbles = layout.has_minima && format.minimum(0).low.width <= 4;
  if (!format.scale) add_bare_factors(graph, node, layout);
  if (layout.depth == 0 || layout.group < kSmallestGroup) return {};
  layout.whole = layout.planes_for(kPieceValues);
  layout.last = layout.planes_for(layout.depth - (layout.pieces() - 1) * kPieceValues);
  return layout;
}

int64_t block_panel_bytes(const BlockLayout& layout, int64_t columns) {
  return round_up(columns, kBlockTilePanels * gemm().lanes) * layout.column_bytes();
}

const std::byte* pack_block_panels(const Site& site, const BlockLayout& layout) {
  const Node& node = site.stage.anchor;
  const BlockMatMul& op = blocks_of(node);
  const auto key_of = [&](size_t i) {
    return i < node.inputs.size() ? key_if_any(site.graph.constant(node.inputs[i])) : std::nullopt;
  };
  const WeightKey key{WeightKey::Form::blocks,
                      {key_of(1), key_of(2), key_of(3)},
                      {reinterpret_cast<intptr_t>(op.format), op.group, layout.depth, layout.span}};
  const Constant& bytes = site.graph.constant(node.inputs[1]);
  return site.packed(key, block_panel_bytes(layout, bytes.type().shape[0]), bytes,
                     [&] { return block_packer(site, layout); });
}

}  // namespace rabbet::cpu
