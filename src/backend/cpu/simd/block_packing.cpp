#include "backend/cpu/simd/block_packing.h"

#include <limits>

#include "backend/cpu/simd/block_codes.h"
#include "backend/cpu/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// The bytes of one piece, with each row in a lane of its own.
class PieceWords {
 public:
  // What lies past `size` is zero.
  PieceWords(const std::byte* from, int64_t pitch, int64_t rows, int64_t size, int64_t wanted) {
    for (int64_t first = 0; first < wanted + 4; first += kVectorBytes) {
      F square[kLanes];
      RABBET_UNROLL
      for (int64_t r = 0; r < kLanes; ++r) {
        const auto* row = reinterpret_cast<const uint8_t*>(from + r * pitch + first);
        const int64_t left = r < rows ? size - first : 0;
        square[r] = hn::BitCast(kF, HWY_LIKELY(left >= kVectorBytes) ? hn::LoadU(kCodeBytes, row)
                                                                     : first_bytes(row, left));
      }
      transpose_square(square);
      RABBET_UNROLL
      for (int64_t i = 0; i < kLanes; ++i) words_[first / 4 + i] = as_quads(square[i]);
    }
  }

  // Four bytes from any one on.
  HWY_INLINE Quads word(int64_t byte) const {
    const int shift = 8 * static_cast<int>(byte & 3);
    const Quads* at = words_ + (byte >> 2);
    return shift == 0 ? at[0] : at[0] >> shift | at[1] << (32 - shift);
  }

  HWY_INLINE Quads number(const SplitNumber& n) const {
    return bits(n.low) | bits(n.high) << static_cast<int>(n.low.width);
  }

  HWY_INLINE Quads quad(const PieceMap::Part& part, int64_t q) const {
    const BitRange& first = part.first[q];
    const Quads all = word(first.byte) >> static_cast<int>(first.shift);
    const uint32_t mask = first.mask();
    if (!part.side_by_side) return all & in_each_byte(mask);
    const int apart = 8 - static_cast<int>(first.width);
    return (all & mask) | (all << apart & mask << 8) | (all << 2 * apart & mask << 16) |
           (all << 3 * apart & mask << 24);
  }

 private:
  HWY_NOINLINE static hn::Vec<decltype(kCodeBytes)> first_bytes(const uint8_t* from, int64_t n) {
    HWY_ALIGN uint8_t bytes[kVectorBytes] = {};
    if (n > 0) std::memcpy(bytes, from, n);
    return hn::Load(kCodeBytes, bytes);
  }

  HWY_INLINE Quads bits(const BitRange& range) const {
    return word(range.byte) >> static_cast<int>(range.shift) & static_cast<uint32_t>(range.mask());
  }

  Quads words_[kMostPieceBytes / 4 + kLanes + 1];
};

// The low bytes of each lane.
template <class T>
HWY_INLINE void store_low(Quads lanes, std::byte* plane, int64_t i) {
  constexpr hn::Rebind<T, decltype(kF)> kLow;
  const I low = as_integers(lanes & std::numeric_limits<T>::max());
  hn::StoreU(hn::DemoteTo(kLow, low), kLow, reinterpret_cast<T*>(plane) + i * kLanes);
}

void pack_factors(const BlockLayout& layout, const BlockLayout::Planes& planes, const PieceMap& map,
                  const PieceWords& words, std::byte* piece) {
  const int64_t values = planes.blocks * kBlockValues;
  const uint32_t sign = map.negates_offsets ? kHalfSign : 0;
  for (int64_t i = 0; i * layout.span < values; ++i) {
    store_low<uint16_t>(words.word(map.scales[i]), piece, i);
    if (layout.has_offsets)
      store_low<uint16_t>(words.word(map.offsets[i]) ^ sign, piece + planes.offsets * kLanes, i);
  }
  const uint32_t flip = map.multiplier_bias.flip, zero = map.multiplier_bias.zero;
  for (int64_t g = 0; layout.has_multipliers && g * layout.group < values; ++g) {
    const Quads multiplier = (words.number(map.multipliers[g]) ^ flip) - zero;
    store_low<uint8_t>(multiplier, piece + planes.multipliers * kLanes, g);
    if (!layout.has_minima) continue;
    const Quads minimum = words.number(map.minima[g]);
    store_low<uint8_t>(layout.in_nibbles ? multiplier | minimum << 4 : minimum,
                       piece + planes.minima * kLanes, g);
  }
}

template <int kWidth>
HWY_INLINE Quads* write_plane(const Quads (&quads)[kBlockQuads], int from, Quads* to) {
  RABBET_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    Quads layers = {};
    RABBET_UNROLL
    for (int q = i; q < kBlockQuads; q += kWidth)
      layers |= (quads[q] >> from & in_each_byte((1 << kWidth) - 1)) << (q - i);
    to[i] = layers;
  }
  return to + kWidth;
}

void pack_codes(const BlockLayout& layout, int64_t blocks, const PieceMap& map,
                const PieceWords& words, Quads* to) {
  const int low = static_cast<int>(low_plane_bits(layout.bits)),
            high = static_cast<int>(layout.bits) - low;
  const uint32_t flip = in_each_byte(map.code_flip);
  for (int64_t first = 0; first < blocks * kBlockQuads; first += kBlockQuads) {
    Quads quads[kBlockQuads];
    RABBET_UNROLL
    for (int q = 0; q < kBlockQuads; ++q) {
      quads[q] = words.quad(map.low, first + q) ^ flip;
      if (high > 0) quads[q] |= words.quad(map.high, first + q) << low;
    }
    to = low == 8   ? write_plane<8>(quads, 0, to)
         : low == 4 ? write_plane<4>(quads, 0, to)
                    : write_plane<2>(quads, 0, to);
    if (high > 0) to = high == 2 ? write_plane<2>(quads, low, to) : write_plane<1>(quads, low, to);
  }
}

void pack_panel(const BlockLayout& layout, const PieceMap& map, const std::byte* from,
                int64_t pitch, int64_t rows, int64_t row_bytes, std::byte* piece) {
  for (int64_t i = 0; i < layout.pieces(); ++i) {
    const BlockLayout::Planes& planes = layout.piece(i);
    const int64_t first = i * map.bytes, size = row_bytes - first;
    // The last block may reach past the row's end.
    const int64_t wanted = std::min(map.bytes, size + kBlockValues);
    const PieceWords words(from + first, pitch, rows, size, wanted);
    if (map.spans > 0) pack_factors(layout, planes, map, words, piece);
    pack_codes(layout, planes.blocks, map, words,
               reinterpret_cast<Quads*>(piece + planes.codes * kLanes));
    piece += planes.end * kLanes;
  }
}

}  // namespace

const BlockPacking kBlockPacking{.pack = pack_panel};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
