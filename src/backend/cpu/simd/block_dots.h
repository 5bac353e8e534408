// The exact sums of one group's products of bytes, in each way that a processor offers. Assembly
// keeps a sum in its register, and needs no compiler flag.
#pragma once

#include "backend/cpu/simd/block_codes.h"
#include "backend/cpu/simd/block_products.h"
#include "backend/cpu/simd/neon_tiles.h"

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
  squares,      // Arm's i8mm: two rows by two columns.
  small_quads,  // Arm's sdot, of codes below 128, which can keep their zero.
};

constexpr bool takes_signed(Dot dot) {
  return HWY_ARCH_ARM ? dot != Dot::small_quads : dot == Dot::floats || dot == Dot::signed_pairs;
}

// For a processor without dot products.
constexpr Dot pairs_for(int64_t bits) {
  if (HWY_ARCH_ARM || bits > 6) return Dot::signed_pairs;
  return bits == 6 ? Dot::pairs_of_6_bits : bits == 5 ? Dot::pairs_of_5_bits : Dot::pairs_of_4_bits;
}

// Arm converts integers slowly. So its dots start from the bits of 1.5 * 2^23, a float whose last
// place is 1, and a subtraction converts them exactly.
constexpr int32_t kDotOrigin = HWY_ARCH_ARM ? 0x4b400000 : 0;

HWY_INLINE F dot_as_float(I dot) {
  return HWY_ARCH_ARM ? hn::BitCast(kF, dot) - splat(0x1.8p23F) : hn::ConvertTo(kF, dot);
}

HWY_INLINE I broadcast_quad(const RoundedBlock& x, int q) {
  int32_t quad = 0;
  std::memcpy(&quad, x.codes + 4 * q, sizeof quad);
  return hn::Set(kI, quad);
}

#if HWY_ARCH_ARM
// Quad q. Two rows' products are added before the next are made, or GCC would spill them.
template <int kRows, int kWidth, class Codes>
HWY_INLINE void add_signed_pairs(I (&dots)[kRows][kWidth], const RoundedBlock* x, int q,
                                 const Codes& codes) {
  int8x16_t w[kWidth];
  RABBET_UNROLL
  for (int v = 0; v < kWidth; ++v) w[v] = reinterpret_cast<int8x16_t>(codes(q, v));
  RABBET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const int8x16_t quad = vreinterpretq_s8_s32(broadcast_quad(x[r], q).raw);
    RABBET_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      const int16x8_t low = vmull_s8(vget_low_s8(w[v]), vget_low_s8(quad));
      dots[r][v].raw = vpadalq_s16(dots[r][v].raw, vpaddq_s16(low, vmull_high_s8(w[v], quad)));
    }
    if (r % 2 == 1) {
      RABBET_UNROLL
      for (int n = 0; n < 2 * kWidth; ++n) {
        int32x4_t dot = dots[r - n / kWidth][n % kWidth].raw;
        asm volatile("" : "+w"(dot));
        dots[r - n / kWidth][n % kWidth].raw = dot;
      }
    }
  }
}

// Two quads of four columns become the eight codes of two columns, twice.
HWY_INLINE void zip_for_squares(Quads& a, Quads& b) {
  const Quads low = vzip1q_u32(a, b);
  b = vzip2q_u32(a, b);
  a = low;
}

// Has the codes ready here, one vector before their use.
HWY_INLINE Bits in_turn(Quads codes) {
  asm volatile("" : "+w"(codes));
  return reinterpret_cast<Bits>(codes);
}

// The quads [q, q + 4), as squares.
template <int kRows, int kWidth, class Codes>
HWY_INLINE void add_zipped(I (&squares)[kRows][kWidth], const RoundedBlock* x, int q,
                           const Codes& codes) {
  Bits eights[kRows];
  RABBET_UNROLL
  for (int r = 0; r < kRows; r += 2) {
    const Bits upper = load_in_turn(x[r].codes, 4 * q), lower = load_in_turn(x[r + 1].codes, 4 * q);
    eights[r] = vzip1q_u64(upper, lower);
    eights[r + 1] = vzip2q_u64(upper, lower);
  }
  RABBET_UNROLL
  for (int n = 0; n < 4 * kWidth; ++n) {
    const int i = n / kWidth, v = n % kWidth;
    const Bits w = in_turn(codes(q + i, v));
    RABBET_UNROLL
    for (int r = 0; r < kRows; r += 2) {
      I& square = squares[r + i % 2][v];
      square = add_square<Factor::bytes>(square, w, eights[r + i / 2]);
    }
  }
}

// Quad q + kLane. `w` is its first vector of codes, and becomes that of the next quad.
template <int kLane, int kRows, int kWidth, class Codes>
HWY_INLINE void add_quad(I (&dots)[kRows][kWidth], const Bits (&x)[kRows], Bits& w, int q,
                         const Codes& codes) {
  RABBET_UNROLL
  for (int v = 0; v < kWidth; ++v) {
    const int lane = kLane + (v + 1) / kWidth;
    const Bits next = lane < 4 ? in_turn(codes(q + lane, (v + 1) % kWidth)) : w;
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r)
      dots[r][v] = add_by_lane<Factor::bytes, kLane>(dots[r][v], w, x[r]);
    w = next;
  }
}

// The quads [q, q + 4).
template <Dot kDot, int kRows, int kWidth, class Codes>
HWY_INLINE void add_sixteen(I (&dots)[kRows][kWidth], const RoundedBlock* x, int q,
                            const Codes& codes) {
  if constexpr (kDot == Dot::squares) {
    add_zipped(dots, x, q, codes);
  } else if constexpr (kDot == Dot::signed_pairs) {
    RABBET_UNROLL
    for (int i = q; i < q + 4; ++i) add_signed_pairs(dots, x, i, codes);
  } else {
    Bits rows[kRows];
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = load_in_turn(x[r].codes, 4 * q);
    Bits w = in_turn(codes(q, 0));
    add_quad<0>(dots, rows, w, q, codes);
    add_quad<1>(dots, rows, w, q, codes);
    add_quad<2>(dots, rows, w, q, codes);
    add_quad<3>(dots, rows, w, q, codes);
  }
}

// Over kQuads quads from `first` on. `codes(q, v)` gives quad q of panel v.
template <Dot kDot, int kQuads, int kRows, int kWidth, class Codes>
HWY_INLINE void sum_group(I (&dots)[kRows][kWidth], const RoundedBlock* x, int first,
                          const Codes& codes) {
  RABBET_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) {
    dots[i / kWidth][i % kWidth] =
        hn::Set(kI, takes_signed(kDot) ? kDotOrigin : x[i / kWidth].starts[first / kQuads]);
  }
  RABBET_UNROLL
  for (int q = first; q < first + kQuads; q += 4) add_sixteen<kDot>(dots, x, q, codes);
  if constexpr (kDot == Dot::squares) {
    RABBET_UNROLL
    for (int i = 0; i < kRows / 2 * kWidth; ++i)
      swap_halves(dots[i / kWidth * 2][i % kWidth], dots[i / kWidth * 2 + 1][i % kWidth]);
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
