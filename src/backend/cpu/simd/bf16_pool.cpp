#include "backend/cpu/simd/bf16_pool.h"

#include "backend/cpu/simd/bf16_vectors.h"

#ifdef RABBET_BF16
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Numbers are compared as whole ones, in whose order minus infinity is the least and all NaNs are
// the largest.
constexpr hn::RebindToSigned<decltype(kBf16)> kRanks;
using Ranks = hn::Vec<decltype(kRanks)>;
constexpr int16_t kNegativeNans = 0x7f;

HWY_INLINE Ranks mirrored(Ranks x) {
  return hn::Xor(x, hn::And(hn::ShiftRight<15>(x), hn::Set(kRanks, INT16_MAX)));
}
HWY_INLINE Ranks ranks_of(Bf16s x) {
  return mirrored(hn::BitCast(kRanks, x)) - hn::Set(kRanks, kNegativeNans);
}
HWY_INLINE Bf16s of_ranks(Ranks x) {
  return hn::BitCast(kBf16, mirrored(x + hn::Set(kRanks, kNegativeNans)));
}

// First down each column of a stretch of the line, and then across.
void pool_maxima(const Bf16PoolLine& shared) {
  const Bf16PoolLine p = shared;
  const Ranks least = hn::Set(kRanks, INT16_MIN);
  const int64_t most = (kBf16PoolReach - p.size) / p.stride + 1;
  for (int64_t x = 0; x < p.out_width; x += most) {
    const int64_t pixels = std::min(most, p.out_width - x);
    const int64_t start = x * p.stride - p.before, span = (pixels - 1) * p.stride + p.size;
    const int64_t first = std::max<int64_t>(-start, 0), end = std::min(span, p.width - start);
    for (int64_t channel = 0; channel < p.channels; channel += kBf16Lanes) {
      const int64_t n = p.channels - channel;
      Ranks columns[kBf16PoolReach];
      for (int64_t i = 0; i < span; ++i) columns[i] = least;
      for (int64_t line = 0; line < p.line_count; ++line) {
        const uint16_t* from = p.lines[line] + start * p.pitch + channel;
        for (int64_t i = first; i < end; ++i)
          columns[i] = hn::Max(columns[i], ranks_of(load_bf16s(from + i * p.pitch, n)));
      }
      for (int64_t i = 0; i < pixels; ++i) {
        Ranks largest = columns[i * p.stride];
        for (int64_t k = 1; k < p.size; ++k) largest = hn::Max(largest, columns[i * p.stride + k]);
        store_some(of_ranks(largest), kBf16, p.out + (x + i) * p.out_pitch + channel, n);
      }
    }
  }
}

}  // namespace

const Bf16Pools kBf16Pools{.max = pool_maxima};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
