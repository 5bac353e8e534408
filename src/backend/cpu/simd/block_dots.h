// The exact sums of one group's products of bytes, in each way that a processor offers. Assembly
// keeps a sum in its register, and needs no compiler flag.
#pragma once

#include "backend/cpu/simd/block_codes.h"
#include "backend/cpu/simd/block_products.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

enum class Dot : uint8_t {
  floats,  // The rows are not rounded.
  quads,   // VNNI, or Arm's sdot.
  // x86 adds pairs of products in 16 bits, which hold more of them the fewer bits a code has.
  pairs_of_4_bits,
  pairs_of_5_bits,
  pairs_of_6_bits,
  signed_pairs,
  squares,  // Arm's i8mm: two rows by two columns.
};

constexpr bool takes_signed(Dot dot) {
  return HWY_ARCH_ARM || dot == Dot::floats || dot == Dot::signed_pairs;
}

// For a processor without dot products.
constexpr Dot pairs_for(int64_t bits) {
  if (HWY_ARCH_ARM || bits > 6) return Dot::signed_pairs;
  return bits == 6 ? Dot::pairs_of_6_bits : bits == 5 ? Dot::pairs_of_5_bits : Dot::pairs_of_4_bits;
}

HWY_INLINE I broadcast_quad(const RoundedBlock& x, int q) {
  int32_t quad = 0;
  std::memcpy(&quad, x.codes + 4 * q, sizeof quad);
  return hn::Set(kI, quad);
}

#if HWY_ARCH_ARM
template <int kQuad>
HWY_INLINE I add_quads(I sum, Quads w, int8x16_t x) {
  asm volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[%c3]"
               : "+w"(sum.raw)
               : "w"(w), "w"(x), "i"(kQuad));
  return sum;
}

HWY_INLINE I add_signed_pairs(I sum, Quads w, I x) {
  const auto a = reinterpret_cast<int8x16_t>(w), b = reinterpret_cast<int8x16_t>(x.raw);
  return I(vpadalq_s16(sum.raw,
                       vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))));
}

// Each operand is two runs of eight bytes; the sums are {w0 x0, w1 x0, w0 x1, w1 x1}.
HWY_INLINE I add_square(I sum, Quads w, int64x2_t x) {
  asm volatile(".arch armv8.2-a+i8mm\n\tsmmla %0.4s, %2.16b, %1.16b"
               : "+w"(sum.raw)
               : "w"(w), "w"(x));
  return sum;
}

// Two quads of four columns become the eight codes of two columns, twice.
HWY_INLINE void zip_for_squares(Quads& a, Quads& b) {
  const Quads low = vzip1q_u32(a, b);
  b = vzip2q_u32(a, b);
  a = low;
}

template <int kRows, int kWidth, class Codes>
HWY_INLINE void add_squares(I (&squares)[kRows][kWidth], const RoundedBlock* x, int q,
                            const Codes& codes) {
  RABBET_UNROLL
  for (int r = 0; r < kRows; r += 2) {
    const int64x2_t upper = vreinterpretq_s64_s8(vld1q_s8(x[r].codes + 4 * q));
    const int64x2_t lower = vreinterpretq_s64_s8(vld1q_s8(x[r + 1].codes + 4 * q));
    const int64x2_t eights[] = {vzip1q_s64(upper, lower), vzip2q_s64(upper, lower)};
    RABBET_UNROLL
    for (int i = 0; i < 4 * kWidth; ++i) {
      I& square = squares[r + i / kWidth % 2][i % kWidth];
      square = add_square(square, codes(q + i / kWidth, i % kWidth), eights[i / kWidth / 2]);
    }
  }
}

template <Dot kDot, int kRows, int kWidth, class Codes>
HWY_INLINE void add_sixteen(I (&dots)[kRows][kWidth], const RoundedBlock* x, int q,
                            const Codes& codes) {
  RABBET_UNROLL
  for (int v = 0; v < kWidth; ++v) {
    const Quads w[] = {codes(q, v), codes(q + 1, v), codes(q + 2, v), codes(q + 3, v)};
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      I sum = dots[r][v];
      if constexpr (kDot == Dot::quads) {
        const int8x16_t row = vld1q_s8(x[r].codes + 4 * q);
        sum = add_quads<1>(add_quads<0>(sum, w[0], row), w[1], row);
        sum = add_quads<3>(add_quads<2>(sum, w[2], row), w[3], row);
      } else {
        RABBET_UNROLL
        for (int i = 0; i < 4; ++i) sum = add_signed_pairs(sum, w[i], broadcast_quad(x[r], q + i));
      }
      dots[r][v] = sum;
    }
  }
}

// Over kQuads quads from `first` on. `codes(q, v)` gives quad q of panel v.
template <Dot kDot, int kQuads, int kRows, int kWidth, class Codes>
HWY_INLINE void sum_group(I (&dots)[kRows][kWidth], const RoundedBlock* x, int first,
                          const Codes& codes) {
  RABBET_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) dots[i / kWidth][i % kWidth] = hn::Zero(kI);
  RABBET_UNROLL
  for (int q = first; q < first + kQuads; q += 4) {
    if constexpr (kDot == Dot::squares) {
      add_squares(dots, x, q, codes);
    } else {
      add_sixteen<kDot>(dots, x, q, codes);
    }
  }
  if constexpr (kDot == Dot::squares) {
    RABBET_UNROLL
    for (int i = 0; i < kRows / 2 * kWidth; ++i) {
      I &upper = dots[i / kWidth * 2][i % kWidth], &lower = dots[i / kWidth * 2 + 1][i % kWidth];
      const I left = upper;
      upper = hn::ConcatLowerLower(kI, lower, left);
      lower = hn::ConcatUpperUpper(kI, lower, left);
    }
  }
}
#else
using Shorts = hn::Vec<hn::ScalableTag<int16_t> >;

// Unsigned bytes times signed ones, added in pairs.
HWY_INLINE Shorts multiply_pairs(Quads w, I x) {
#if HWY_TARGET == HWY_AVX3
  return Shorts{_mm512_maddubs_epi16(as_integers(w).raw, x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Shorts{_mm256_maddubs_epi16(as_integers(w).raw, x.raw)};
#else
  return Shorts{_mm_maddubs_epi16(as_integers(w).raw, x.raw)};
#endif
}

// The weights' signs move to x, which is never -128.
HWY_INLINE Shorts multiply_signed_pairs(Quads w, I x) {
  const auto bytes = hn::BitCast(hn::ScalableTag<int8_t>(), as_integers(w));
#if HWY_TARGET == HWY_AVX3
  const I turned{
      _mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(bytes.raw), _mm512_setzero_si512(), x.raw)};
#elif HWY_TARGET == HWY_AVX2
  const I turned{_mm256_sign_epi8(x.raw, bytes.raw)};
#else
  const I turned{_mm_sign_epi8(x.raw, bytes.raw)};
#endif
  return multiply_pairs(as_quads(hn::Abs(bytes)), turned);
}

HWY_INLINE I add_pairs(Shorts pairs) {
#if HWY_TARGET == HWY_AVX3
  return I{_mm512_madd_epi16(pairs.raw, _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
  return I{_mm256_madd_epi16(pairs.raw, _mm256_set1_epi16(1))};
#else
  return I{_mm_madd_epi16(pairs.raw, _mm_set1_epi16(1))};
#endif
}

// GCC would put off the additions, and spill all their terms.
template <class V>
HWY_INLINE V pinned(V v) {
  asm volatile("" : "+v"(v.raw));
  return v;
}

HWY_INLINE I add_quads(I sum, Quads w, I x) {
#if HWY_TARGET == HWY_AVX3
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(w), "v"(x.raw));
#else
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(w), "v"(x.raw));
#endif
  return sum;
}

// Over kQuads quads from `first` on. `codes(q, v)` gives quad q of panel v.
template <Dot kDot, int kQuads, int kRows, int kWidth, class Codes>
HWY_INLINE void sum_group(I (&dots)[kRows][kWidth], const RoundedBlock* x, int first,
                          const Codes& codes) {
  // So many pairs of products stay below 2^15.
  constexpr int kChain = std::min(kQuads, kDot == Dot::pairs_of_4_bits   ? 8
                                          : kDot == Dot::pairs_of_5_bits ? 4
                                          : kDot == Dot::pairs_of_6_bits ? 2
                                                                         : 1);
  Shorts chains[kRows][kWidth];
  RABBET_UNROLL
  for (int q = 0; q < kQuads; ++q) {
    Quads w[kWidth];
    RABBET_UNROLL
    for (int v = 0; v < kWidth; ++v) w[v] = codes(first + q, v);
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const I quad = broadcast_quad(x[r], first + q);
      const I start = takes_signed(kDot) ? hn::Zero(kI) : hn::Set(kI, x[r].starts[first / kQuads]);
      RABBET_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        if constexpr (kDot == Dot::quads) {
          dots[r][v] = add_quads(q == 0 ? start : dots[r][v], w[v], quad);
        } else {
          const Shorts pairs = kDot == Dot::signed_pairs ? multiply_signed_pairs(w[v], quad)
                                                         : multiply_pairs(w[v], quad);
          chains[r][v] = pinned(q % kChain == 0 ? pairs : chains[r][v] + pairs);
          if ((q + 1) % kChain == 0)
            dots[r][v] = pinned(add_pairs(chains[r][v]) + (q < kChain ? start : dots[r][v]));
        }
      }
    }
  }
}
#endif

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
