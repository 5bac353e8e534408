// Reads the codes and factors of block_layout.h.
#pragma once

#include "backend/cpu/simd/block_products.h"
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
#if HWY_ARCH_ARM
  // Bytes are shifted alone, so the highest bits need no mask.
  const auto bits = reinterpret_cast<uint8x16_t>(plane[q % width]);
  const uint8x16_t moved = from >= to ? bits >> (from - to) : bits << (to - from);
  if (to == 0 && from + width == 8) return reinterpret_cast<Quads>(moved);
#else
  const Quads bits = plane[q % width];
  const Quads moved = from >= to ? bits >> (from - to) : bits << (to - from);
#endif
  return reinterpret_cast<Quads>(moved) & in_each_byte(((1 << width) - 1) << to);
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

// Of one group: scale * multiplier, and offset * minimum if there is such a term.
struct GroupFactors {
  // Spelled out, since an implicit constructor is not compiled for the vectors' target on Arm.
  HWY_INLINE GroupFactors() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE GroupFactors(F scale, F offset) : scale(scale), offset(offset) {}

  F scale, offset;
};

// Which factors a kernel is compiled for. Looking at the layout for each group slows a stream,
// so the common cases have their own.
enum class Factors : uint8_t { any, half_scales, float_scales };

inline Factors factors_of(const BlockLayout& layout) {
  if (layout.subtracts() || layout.has_multipliers || layout.span != layout.group)
    return Factors::any;
  return layout.scale_bytes == 2 ? Factors::half_scales : Factors::float_scales;
}

// The factors of one panel's piece, for its groups in order.
template <Factors kFactors>
class FactorReader {
 public:
  HWY_INLINE FactorReader(const BlockLayout& layout, const BlockLayout::Planes& planes,
                          const std::byte* piece)
      : layout_(layout),
        scales_(piece),
        offsets_(piece + (layout.has_offsets ? planes.offsets : 0) * kLanes),
        multipliers_(piece + planes.multipliers * kLanes),
        minima_(piece + planes.minima * kLanes) {}

  HWY_INLINE bool subtracts() const { return kFactors == Factors::any && layout_.subtracts(); }

  // Leaves out the groups before the one that holds this value.
  HWY_INLINE void start_at(int64_t value) {
    spans_ = value / layout_.span;
    read_span();
  }

  HWY_INLINE GroupFactors operator()(int64_t g) {
    if constexpr (kFactors != Factors::any) return {real(scales_, g), hn::Zero(kF)};
    if (g * layout_.group == spans_ * layout_.span) read_span();
    GroupFactors factors = shared_;
    if (layout_.has_multipliers) factors.scale *= whole(multipliers_, g, 0);
    if (layout_.has_minima) factors.offset *= whole(minima_, g, 1);
    return factors;
  }

 private:
  HWY_INLINE void read_span() {
    shared_ = {real(scales_, spans_), real(offsets_, spans_)};
    ++spans_;
  }

  HWY_INLINE F real(const std::byte* plane, int64_t i) const {
    if (kFactors == Factors::any ? layout_.scale_bytes == 2 : kFactors == Factors::half_scales)
      return from_float16(
          hn::LoadU(kHalfBits, reinterpret_cast<const uint16_t*>(plane) + i * kLanes));
    return load(reinterpret_cast<const float*>(plane) + i * kLanes);
  }

  HWY_INLINE F whole(const std::byte* plane, int64_t i, int nibble) const {
    I number = hn::PromoteTo(
        kI, hn::LoadU(kLaneBytes, reinterpret_cast<const int8_t*>(plane) + i * kLanes));
    if (HWY_UNLIKELY(layout_.in_nibbles))
      number = as_integers(as_quads(number) >> (4 * nibble) & 15);
    return hn::ConvertTo(kF, number);
  }

  const BlockLayout& layout_;
  const std::byte *scales_, *offsets_, *multipliers_, *minima_;
  GroupFactors shared_{hn::Zero(kF), hn::Zero(kF)};
  int64_t spans_ = 0;  // Read so far.
};

// Those that have been read for a tile, of one group and then of each panel.
using PieceFactors = GroupFactors[kMostPieceGroups][kBlockTilePanels];

// One group's share of a sum. `dot` is that of the codes, and x's `sum` that of its values.
HWY_INLINE F with_group(F sum, F dot, F scale, bool subtracts, float x_sum, F offset) {
  sum = hn::MulAdd(dot, scale, sum);
  return subtracts ? hn::NegMulAdd(splat(x_sum), offset, sum) : sum;
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
