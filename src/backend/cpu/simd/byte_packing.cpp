#include "backend/cpu/simd/byte_packing.h"

#include "backend/cpu/simd/byte_finish.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Each column's two halves in one lane, in a panel's order, or in their own if it is narrow.
HWY_INLINE void join_halves(S low, S high, bool narrow, I (&lanes)[2]) {
  lanes[0] = hn::BitCast(kI, hn::InterleaveLower(kS, low, high));
  lanes[1] = hn::BitCast(kI, hn::InterleaveUpper(kS, low, high));
  if (narrow) put_in_order(lanes);
}

template <int kGroup>
void pack_byte_groups(const BytePack& shared) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): no store can change a copy.
  const BytePack p = shared;
  const int64_t groups = (p.depth + kGroup - 1) / kGroup;
  const S none = hn::Zero(kS), flip = hn::Set(kS, p.flip), to_signed = hn::Set(kS, -0x7f80);
  const int32_t zeros = static_cast<int32_t>(static_cast<uint16_t>(p.zero - 128) * 0x10001U);
  std::fill_n(p.head, (p.columns + kBytePanel - 1) / kBytePanel * kBytePanel,
              kGroup == 2 ? zeros : static_cast<int32_t>(-128 * kGroup * groups));
  for (int64_t g = 0; g < groups; ++g) {
    for (int64_t column = 0; column < p.columns; column += kBytePanel) {
      const int64_t left = p.columns - column;
      const bool narrow = left <= kLanes;
      // Past the depth a weight is the zero point, which counts as 0.
      S rows[kGroup];
      RABBET_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        rows[i] = hn::Set(kS, p.zero);
        if (HWY_UNLIKELY(g * kGroup + i >= p.depth)) continue;
        const uint8_t* from = row_of<uint8_t>(p.from, g * kGroup + i) + column;
        const auto bytes = left >= kBytePanel ? hn::LoadU(kB, from) : load_first(kB, from, left);
        rows[i] = hn::Xor(hn::PromoteTo(kS, bytes), flip);
      }
      const auto pair = [&](int i) HWY_ATTR {
        return hn::Xor(hn::Or(rows[i], hn::ShiftLeft<8>(rows[i + 1])), to_signed);
      };
      int8_t* const to =
          p.weights + (column * groups + g * (narrow ? kLanes : kBytePanel)) * kGroup;
      I lanes[2], sums[2];
      join_halves(pair(0), kGroup == 4 ? pair(kGroup - 2) : none, narrow, lanes);
      if constexpr (kGroup == 4)
        join_halves(rows[0] + rows[1] + rows[2] + rows[3], none, narrow, sums);
      RABBET_UNROLL
      for (int v = 0; v < 2; ++v) {
        if (v == 1 && narrow) break;
        if constexpr (kGroup == 4) {
          int32_t* const head = p.head + column + v * kLanes;
          hn::StoreU(lanes[v], kI, reinterpret_cast<int32_t*>(to) + v * kLanes);
          hn::StoreU(hn::LoadU(kI, head) + sums[v], kI, head);
        } else {
          constexpr hn::Rebind<uint16_t, decltype(kI)> kPairs;
          hn::StoreU(hn::DemoteTo(kPairs, lanes[v]), kPairs,
                     reinterpret_cast<uint16_t*>(to) + v * kLanes);
        }
      }
    }
  }
}

void pack_bytes(const BytePack& p) {
  (p.group == 4 ? pack_byte_groups<4> : pack_byte_groups<2>)(p);
}

}  // namespace

const BytePacking kBytePacking{.pack = pack_bytes};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
