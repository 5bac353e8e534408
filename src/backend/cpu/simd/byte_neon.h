// NEON's sums of one tile of a ByteProduct. `b` is where each panel starts.
#pragma once

#include "backend/cpu/simd/byte_finish.h"
#include "backend/cpu/simd/neon_tiles.h"

#if HWY_ARCH_ARM
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

template <int kRows, int kWidth, int kPanels>
HWY_INLINE void sum_quads(I (&sums)[kRows][kWidth], const std::byte* const (&a)[kRows],
                          const int8_t* (&b)[kPanels], const ByteProduct& product) {
  const int32_t* const offsets = product.offsets;
  const auto whole = [&](int64_t k, int64_t vectors) __attribute__((always_inline)) {
    add_lanes<Factor::bytes>(sums, a, offsets[k], vectors, b, [] {});
  };
  const auto single = [&](int64_t k) __attribute__((always_inline)) {
    add_one_lane<Factor::bytes>(sums, a, offsets[k], b);
  };
  for_runs(0, product.depth, product.run, whole, single);
}

template <int kRows, int kWidth, int kPanels>
HWY_INLINE void sum_octets(I (&sums)[kRows][kWidth], const std::byte* const (&a)[kRows],
                           const int8_t* (&b)[kPanels], const ByteProduct& product) {
  constexpr int kPairs = (kRows + 1) / 2;
  I squares[kPairs][2 * kWidth];
  RABBET_UNROLL
  for (int n = 0; n < kPairs * kWidth; ++n) {
    const int i = n / kWidth, j = n % kWidth;
    squares[i][2 * j] = sums[2 * i][j];
    squares[i][2 * j + 1] = sums[std::min(2 * i + 1, kRows - 1)][j];
    swap_halves(squares[i][2 * j], squares[i][2 * j + 1]);
  }
  const int32_t* offset = product.offsets;
  const int32_t* const end = offset + product.depth;
  do {
    add_squares<Factor::bytes>(squares, a, *offset, b);
  } while (++offset != end);
  RABBET_UNROLL
  for (int n = 0; n < kPairs * kWidth; ++n) {
    const int i = n / kWidth, j = n % kWidth;
    swap_halves(squares[i][2 * j], squares[i][2 * j + 1]);
    sums[std::min(2 * i + 1, kRows - 1)][j] = squares[i][2 * j + 1];
    sums[2 * i][j] = squares[i][2 * j];
  }
}

// Each row's sums gain w times its element kElement, and then `done(row)` is called.
template <int kElement, int kRows, int kWidth, class Done>
HWY_INLINE void add_element(I (&sums)[kRows][kWidth], const Bits (&x)[kRows], int16x8_t w,
                            const Done& done) {
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    I low = sums[i][0], high = sums[i][kWidth - 1];
    asm volatile("smlal %0.4s, %1.4h, %2.h[%c3]"
                 : "+w"(low.raw)
                 : "w"(w), "x"(x[i]), "i"(kElement));
    if constexpr (kWidth == 2) {
      asm volatile("smlal2 %0.4s, %1.8h, %2.h[%c3]"
                   : "+w"(high.raw)
                   : "w"(w), "x"(x[i]), "i"(kElement));
      sums[i][1] = high;
    }
    sums[i][0] = low;
    done(i);
  }
}

// One step's pairs, as firsts and seconds.
template <int kWidth>
HWY_INLINE int8x8x2_t load_pairs(const int8_t* b) {
  if constexpr (kWidth == 2) return vld2_s8(b);
  const int8x8_t four = vld1_s8(b);
  return {vuzp1_s8(four, four), vuzp2_s8(four, four)};
}

HWY_INLINE int16x8_t less_zeros(int8x8_t bytes, int8x8_t zeros) {
  int16x8_t wide;
  asm volatile("ssubl %0.8h, %1.8b, %2.8b" : "=w"(wide) : "w"(bytes), "w"(zeros));
  return wide;
}

// Of one panel, whose zero points, if any, are given twice each. All rows take a step's firsts
// before its seconds, which then need not wait for their sums.
template <int kRows, int kWidth>
HWY_INLINE void sum_pairs(I (&sums)[kRows][kWidth], const std::byte* const (&a)[kRows],
                          const int8_t* b, const int16_t* twice, const ByteProduct& product) {
  constexpr int kStep = 2 * kWidth * kLanes;
  int8x8_t zeros = vdup_n_s8(0);
  if (twice != nullptr)
    zeros = vmovn_s16(vuzp1q_s16(vld1q_s16(twice), vld1q_s16(twice + (kWidth - 1) * 2 * kLanes)));
  const int32_t* const offsets = product.offsets;
  const auto nothing = [](int) {};
  const auto whole = [&](int64_t k, int64_t vectors) __attribute__((always_inline)) {
    int64_t at = offsets[k];
    int8x8x2_t pairs = load_pairs<kWidth>(b);
    b += kStep;
    Bits x[kRows];
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) x[i] = load_in_turn(a[i], at);
    int16x8_t firsts = less_zeros(pairs.val[0], zeros), seconds = less_zeros(pairs.val[1], zeros);
    // The next step's weights arrive during the seconds.
    const auto add_seconds =
        [&]<int kLane>(std::integral_constant<int, kLane>) __attribute__((always_inline)) {
          pairs = load_pairs<kWidth>(b);
          add_element<2 * kLane + 1>(sums, x, seconds, [&](int i) __attribute__((always_inline)) {
            if (kLane == 3) x[i] = load_in_turn(a[i], at);
            if (i != kRows / 2) return;
            firsts = less_zeros(pairs.val[0], zeros);
            advance<kStep>(b);
          });
          seconds = less_zeros(pairs.val[1], zeros);
        };
    while (true) {
      add_element<0>(sums, x, firsts, nothing);
      add_seconds(std::integral_constant<int, 0>());
      advance<kBitsBytes>(at);
      add_element<2>(sums, x, firsts, nothing);
      add_seconds(std::integral_constant<int, 1>());
      advance<-1>(vectors);
      add_element<4>(sums, x, firsts, nothing);
      add_seconds(std::integral_constant<int, 2>());
      add_element<6>(sums, x, firsts, nothing);
      if (vectors == 0) break;
      add_seconds(std::integral_constant<int, 3>());
    }
    add_element<7>(sums, x, seconds, nothing);
  };
  const auto single = [&](int64_t k) __attribute__((always_inline)) {
    const int8x8x2_t pairs = load_pairs<kWidth>(b);
    b += kStep;
    Bits x[kRows];
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) x[i] = load_low<4>(a[i], offsets[k]);
    const int16x8_t firsts = less_zeros(pairs.val[0], zeros),
                    seconds = less_zeros(pairs.val[1], zeros);
    add_element<0>(sums, x, firsts, nothing);
    add_element<1>(sums, x, seconds, nothing);
  };
  for_runs(0, product.depth, product.run, whole, single);
}

// Of a depthwise window, over one panel of channels. `b` holds each channel's two weights together.
template <int kRows>
HWY_INLINE void add_two_taps(I (&sums)[kRows][2], const std::byte* const (&a)[kRows],
                             const int32_t* offsets, const int16_t* b) {
  constexpr int kCount = 2 * kRows, kAhead = std::min(kCount, 3);
  const int64_t at[] = {offsets[0], offsets[1]};
  const int16x8x2_t w = vld2q_s16(b);
  Bits x[kCount];
  RABBET_UNROLL
  for (int n = 0; n < kAhead; ++n) x[n] = load_in_turn(a[n % kRows], at[n / kRows]);
  RABBET_UNROLL
  for (int n = 0; n < kCount; ++n) {
    I low = sums[n % kRows][0], high = sums[n % kRows][1];
    asm volatile("smlal %0.4s, %1.4h, %2.4h" : "+w"(low.raw) : "w"(x[n]), "w"(w.val[n / kRows]));
    asm volatile("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(high.raw) : "w"(x[n]), "w"(w.val[n / kRows]));
    sums[n % kRows][0] = low;
    sums[n % kRows][1] = high;
    if (const int next = n + kAhead; next < kCount)
      x[next] = load_in_turn(a[next % kRows], at[next / kRows]);
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
