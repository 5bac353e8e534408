// Reads the codes and factors of block_layout.h.
#pragma once

#include <bit>

#include "backend/cpu/simd/block_layout.h"
#include "backend/cpu/simd/halves.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr hn::ScalableTag<uint8_t> kCodeBytes;
constexpr hn::Rebind<int8_t, decltype(kF)> kLaneBytes;

// One quad in each lane. The compiler's own vectors take shifts that are constant only once loops
// are unrolled.
using Quads = uint32_t __attribute__((vector_size(kVectorBytes), may_alias));

HWY_INLINE I as_integers(Quads quads) { return I(reinterpret_cast<decltype(I().raw)>(quads)); }
template <class V>
HWY_INLINE Quads as_quads(V v) {
  return reinterpret_cast<Quads>(v.raw);
}
constexpr uint32_t in_each_byte(int64_t byte) { return (byte & 0xff) * 0x01010101; }

// The bits of quad q in a plane, moved to bit `to` of each byte.
HWY_INLINE Quads read_plane(const Quads* plane, int width, int q, int to) {
  const int from = q / width * width;
  const Quads bits = plane[q % width];
  return (from >= to ? bits >> (from - to) : bits << (to - from)) &
         in_each_byte(((1 << width) - 1) << to);
}

// What products take for a code is unsigned and too large by this, or else signed.
inline int64_t unsigned_excess(const BlockLayout& layout) {
  return layout.levels != nullptr ? 128 : layout.zero;
}

template <int kBits, bool kLevels, bool kSigned>
class CodeReader {
 public:
  HWY_INLINE explicit CodeReader(const BlockLayout& layout) {
    if constexpr (kLevels) {
      const auto levels =
          hn::LoadDup128(kCodeBytes, reinterpret_cast<const uint8_t*>(layout.levels));
      table_ = kSigned ? levels : levels + hn::Set(kCodeBytes, unsigned_excess(layout));
    } else {
      table_ = hn::Set(kCodeBytes, layout.zero);
    }
  }

  HWY_INLINE Quads operator()(const Quads* block, int q) const {
    constexpr int kLow = low_plane_bits(kBits);
    Quads codes = read_plane(block, kLow, q, 0);
    if constexpr (kBits > kLow) codes |= read_plane(block + kLow, kBits - kLow, q, kLow);
    const auto bytes = hn::BitCast(kCodeBytes, as_integers(codes));
    if constexpr (kLevels) return as_quads(hn::TableLookupBytes(table_, bytes));
    return kSigned ? as_quads(bytes - table_) : codes;
  }

 private:
  hn::Vec<decltype(kCodeBytes)> table_;  // Of levels, or full of the zero.
};

// Byte i of each signed quad.
HWY_INLINE F code_as_float(Quads quads, int i) {
  return hn::ConvertTo(kF, hn::ShiftRight<24>(as_integers(quads << (24 - 8 * i))));
}

// For each group of one panel's piece: scale * multiplier, and offset * minimum.
struct GroupFactors {
  F scales[kMostPieceGroups], offsets[kMostPieceGroups];
};

inline void read_factors(const BlockLayout& layout, const BlockLayout::Planes& planes,
                         const std::byte* piece, GroupFactors& to) {
  const bool halves = layout.scale_bytes == 2, in_nibbles = layout.in_nibbles;
  const auto real = [=](int64_t plane, int64_t i) {
    const std::byte* first = piece + plane * kLanes;
    return halves ? from_float16(
                        hn::LoadU(kHalfBits, reinterpret_cast<const uint16_t*>(first) + i * kLanes))
                  : load(reinterpret_cast<const float*>(first) + i * kLanes);
  };
  const auto whole = [=](int64_t plane, int64_t i, int nibble) {
    const I number = hn::PromoteTo(
        kI, hn::LoadU(kLaneBytes, reinterpret_cast<const int8_t*>(piece) + (plane + i) * kLanes));
    return hn::ConvertTo(kF,
                         in_nibbles ? as_integers(as_quads(number) >> (4 * nibble) & 15) : number);
  };
  const int64_t groups = layout.group == kBlockValues ? planes.blocks : 2 * planes.blocks;
  const int sharing =
      std::countr_zero<uint64_t>(layout.span) - std::countr_zero<uint64_t>(layout.group);
  const auto fill = [&](F* factors, int64_t reals, bool has_wholes, int64_t wholes, int nibble) {
    for (int64_t g = 0; g < groups; ++g)
      factors[g] = has_wholes ? real(reals, g >> sharing) * whole(wholes, g, nibble)
                              : real(reals, g >> sharing);
  };
  fill(to.scales, 0, layout.has_multipliers, planes.multipliers, 0);
  if (layout.subtracts())
    fill(to.offsets, layout.has_offsets ? planes.offsets : 0, layout.has_minima, planes.minima, 1);
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
