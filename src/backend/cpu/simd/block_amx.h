// Sixteen rounded rows by two panels on AMX, one group at a time. Tiles 0 to 3 are the dots of two
// groups, 4 and 5 their rows, and 6 and 7 the panels.
#pragma once

#include "backend/cpu/simd/amx.h"
#include "backend/cpu/simd/block_codes.h"
#include "backend/cpu/simd/block_products.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA::amx {

static_assert(kBlockTileRows == kSide && kBlockTilePanels == 2);

inline void configure_for_groups(int64_t group) {
  Configuration shapes;
  shapes.bytes[4] = shapes.bytes[5] = group;
  shapes.rows[6] = shapes.rows[7] = group / 4;
  configure(shapes);
}

using GroupDots = I[kSide][kBlockTilePanels];

template <int kTurn>
HWY_INLINE void start_group(const int8_t* x, const Quads* codes) {
  constexpr int64_t kPitch = kBlockTilePanels * kBytes;
  clear<2 * kTurn>();
  clear<2 * kTurn + 1>();
  load<4 + kTurn>(x, sizeof(RoundedBlock));
  load<6>(codes, kPitch);
  accumulate_signed<2 * kTurn, 4 + kTurn, 6>();
  load<7>(codes + 1, kPitch);
  accumulate_signed<2 * kTurn + 1, 4 + kTurn, 7>();
}

template <int kTurn>
HWY_INLINE void end_group(GroupDots& dots) {
  store<2 * kTurn>(&dots[0][0], sizeof dots[0]);
  store<2 * kTurn + 1>(&dots[0][1], sizeof dots[0]);
}

// The tiles multiply one group and store the one before, while the vectors scale the one before
// that.
inline void add_blocks(F* sums, const BlockRows& rows, const Quads* codes,
                       const PieceFactors& factors, bool subtracts, int64_t blocks, int64_t group) {
  const int64_t halves = group == kBlockValues ? 0 : 1, groups = blocks << halves;
  const auto* const first = reinterpret_cast<const RoundedBlock*>(rows.blocks);
  const int64_t pitch = rows.pitch;
  GroupDots dots[2];
  for (int64_t g = 0; g < groups + 2; ++g, codes += group / 4 * kBlockTilePanels) {
    const bool even = g % 2 == 0;
    if (g < groups) {
      const int8_t* x = first[(g >> halves) * pitch].codes + (g & halves) * group;
      even ? start_group<0>(x, codes) : start_group<1>(x, codes);
    }
    if (g >= 1 && g <= groups) even ? end_group<1>(dots[1]) : end_group<0>(dots[0]);
    if (g < 2) continue;
    const RoundedBlock* x = first + ((g - 2) >> halves) * pitch;
    const GroupFactors group_factors[] = {factors[g - 2][0], factors[g - 2][1]};
    const auto add = [&](bool with_offsets) __attribute__((always_inline)) {
      _Pragma("GCC unroll 4") for (int r = 0; r < kSide; ++r) {
        const F step = splat(x[r].step);
        const float x_sum = x[r].sums[g & halves];
        RABBET_UNROLL
        for (int v = 0; v < kBlockTilePanels; ++v) {
          F& sum = sums[r * kBlockTilePanels + v];
          sum = with_group(sum, hn::ConvertTo(kF, dots[g % 2][r][v]), group_factors[v].scale * step,
                           with_offsets, x_sum, group_factors[v].offset);
        }
      }
    };
    subtracts ? add(true) : add(false);
  }
}

}  // namespace rabbet::cpu::RABBET_ISA::amx
HWY_AFTER_NAMESPACE();
#endif
