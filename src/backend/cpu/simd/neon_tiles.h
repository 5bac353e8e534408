// NEON's inner loops of products, for any type of element. A tile of six rows by four vectors takes
// all 32 registers, and a core that runs in order needs each load well before its use. So loads and
// products are volatile, which keeps them in the order written. tools/simulate_arm.py times them.
#pragma once

#include "backend/cpu/simd/vectors.h"

#if HWY_ARCH_ARM
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// Lets the assembler take dot products, i8mm and BF16 with no compiler flag. Clang 16 knows them
// only as parts of this version, and only if some extension is named.
#define RABBET_ARM_8_6 ".arch armv8.6-a+simd\n\t"

// What the rows and the weights hold.
enum class Factor : uint8_t { floats, bfloats, bytes };

constexpr int64_t kBitsBytes = 16;
using Bits = uint64_t __attribute__((vector_size(kBitsBytes)));

HWY_INLINE Bits load_in_turn(const void* from, int64_t bytes_on) {
  using Unaligned = uint64_t __attribute__((vector_size(kBitsBytes), aligned(1), may_alias));
  return *reinterpret_cast<const volatile Unaligned*>(static_cast<const char*>(from) + bytes_on);
}

// Four or eight bytes, at the start of a register.
template <int kSize>
HWY_INLINE Bits load_low(const void* from, int64_t bytes_on) {
  using Four = uint32_t __attribute__((aligned(1), may_alias));
  using Eight = uint64_t __attribute__((aligned(1), may_alias));
  const char* at = static_cast<const char*>(from) + bytes_on;
  Bits bits;
  if constexpr (kSize == sizeof(Four)) {
    asm volatile("ldr %s0, %1" : "=w"(bits) : "m"(*reinterpret_cast<const Four*>(at)));
  } else {
    asm volatile("ldr %d0, %1" : "=w"(bits) : "m"(*reinterpret_cast<const Eight*>(at)));
  }
  return bits;
}

// Each lane of the sum gains the products of that lane of w with lane kLane of x.
template <Factor kFactor, int kLane, class V>
HWY_INLINE V add_by_lane(V sum, Bits w, Bits x) {
  static_assert(kFactor != Factor::bfloats);
  if constexpr (kFactor == Factor::floats) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(sum.raw) : "w"(w), "w"(x), "i"(kLane));
  } else {
    asm volatile(RABBET_ARM_8_6 "sdot %0.4s, %1.16b, %2.4b[%c3]"
                 : "+w"(sum.raw)
                 : "w"(w), "w"(x), "i"(kLane));
  }
  return sum;
}

// Moves a pointer or a count on, at this very place.
template <int kAmount, class T>
HWY_INLINE void advance(T& value) {
  asm volatile("add %0, %0, %1" : "+r"(value) : "i"(kAmount));
}

// Into the second cache.
HWY_INLINE void fetch_line(const char*& ahead, int64_t step) {
  asm volatile("prfm pldl2keep, [%0]\n\tadd %0, %0, %1" : "+r"(ahead) : "r"(step));
}

// Vector j of one of kSteps steps along the depth, in panels that are kWidth vectors wide together.
// A panel's pointer moves on after its last.
template <int kSteps, int kWidth, bool kByRegister = false, class T, int kPanels>
HWY_INLINE Bits take_weights(const T* (&b)[kPanels], int step, int j) {
  constexpr int kEach = kWidth / kPanels;
  const T*& panel = b[j / kEach];
  const int vector = step * kEach + j % kEach;
  int64_t offset = vector * kBitsBytes;
  if (kByRegister) asm("" : "+r"(offset));
  const Bits w = load_in_turn(panel, offset);
  if (vector + 1 == kSteps * kEach) advance<kSteps * kEach * kBitsBytes>(panel);
  return w;
}

// Step kLane of kSteps, but for the very last vector. `w` is loaded one vector ahead.
template <Factor kFactor, int kLane, int kSteps, class V, int kRows, int kWidth, class Panels>
HWY_INLINE void add_lane(V (&sums)[kRows][kWidth], const Bits (&x)[kRows], Bits& w, Panels& b) {
  // The simulated Cortex-A55 issues a load beside a dot product only if a register holds its
  // offset.
  constexpr bool kByRegister = kFactor == Factor::bytes && kSteps > 1 && kRows > 2;
  RABBET_UNROLL
  for (int j = 0; j < (kLane + 1 < kSteps ? kWidth : kWidth - 1); ++j) {
    const Bits next =
        take_weights<kSteps, kWidth, kByRegister>(b, kLane + (j + 1) / kWidth, (j + 1) % kWidth);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i][j] = add_by_lane<kFactor, kLane>(sums[i][j], w, x[i]);
    w = next;
  }
}

// The steps in so many `vectors` of each row, from byte `at` on; a step takes one lane. `meanwhile`
// is called once for each vector. Counting is done beside the loads, where it costs no cycle.
template <Factor kFactor, class V, int kRows, int kWidth, class A, class Panels, class Meanwhile>
HWY_INLINE void add_lanes(V (&sums)[kRows][kWidth], const A* const (&a)[kRows], int64_t at,
                          int64_t vectors, Panels& b, const Meanwhile& meanwhile) {
  constexpr int kLast = kWidth - 1;
  Bits x[kRows], w = take_weights<kLanes, kWidth>(b, 0, 0);
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) x[i] = load_in_turn(a[i], at);
  while (true) {
    add_lane<kFactor, 0, kLanes>(sums, x, w, b);
    meanwhile();
    add_lane<kFactor, 1, kLanes>(sums, x, w, b);
    advance<kBitsBytes>(at);
    add_lane<kFactor, 2, kLanes>(sums, x, w, b);
    advance<-1>(vectors);
    add_lane<kFactor, 3, kLanes>(sums, x, w, b);
    if (vectors == 0) break;
    // Each row's next vector follows the last use of its register.
    const Bits next = take_weights<kLanes, kWidth>(b, 0, 0);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      sums[i][kLast] = add_by_lane<kFactor, 3>(sums[i][kLast], w, x[i]);
      x[i] = load_in_turn(a[i], at);
    }
    w = next;
  }
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) sums[i][kLast] = add_by_lane<kFactor, 3>(sums[i][kLast], w, x[i]);
}

// The one step at byte `at` of each row.
template <Factor kFactor, class V, int kRows, int kWidth, class A, class Panels>
HWY_INLINE void add_one_lane(V (&sums)[kRows][kWidth], const A* const (&a)[kRows], int64_t at,
                             Panels& b) {
  constexpr int kLast = kWidth - 1;
  Bits x[kRows], w = take_weights<1, kWidth>(b, 0, 0);
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) x[i] = load_low<4>(a[i], at);
  add_lane<kFactor, 0, 1>(sums, x, w, b);
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) sums[i][kLast] = add_by_lane<kFactor, 0>(sums[i][kLast], w, x[i]);
}

// Covers the steps [k, end), of which each `run` lie side by side in a row: by `whole(k, vectors)`
// where they fill vectors, and by `single(k)` elsewhere.
template <class Whole, class Single>
HWY_INLINE void for_runs(int64_t k, int64_t end, int64_t run, const Whole& whole,
                         const Single& single) {
  for (int64_t stop = run < kLanes ? end : k - k % run; k < end;) {
    if (run >= kLanes) {
      stop = std::min(stop + run, end);
      if (const int64_t vectors = (stop - k) >> 2; vectors > 0) {
        whole(k, vectors);
        k += vectors * kLanes;
      }
    }
    for (; k < stop; ++k) single(k);
  }
}

// Each operand is two runs of eight bytes; the sums are {w0 x0, w1 x0, w0 x1, w1 x1}.
template <Factor kFactor, class V>
HWY_INLINE V add_square(V sum, Bits w, Bits x) {
  if constexpr (kFactor == Factor::bfloats) {
    asm volatile(RABBET_ARM_8_6 "bfmmla %0.4s, %2.8h, %1.8h" : "+w"(sum.raw) : "w"(w), "w"(x));
  } else {
    asm volatile(RABBET_ARM_8_6 "smmla %0.4s, %2.16b, %1.16b" : "+w"(sum.raw) : "w"(w), "w"(x));
  }
  return sum;
}

// Turns four columns of two rows into two such squares, and back.
template <class V>
HWY_INLINE void swap_halves(V& upper, V& lower) {
  const V left = hn::ConcatLowerLower(hn::DFromV<V>(), lower, upper);
  lower = hn::ConcatUpperUpper(hn::DFromV<V>(), lower, upper);
  upper = left;
}

// One step of eight bytes, from byte `at` of each row. A panel holds eight bytes of each column in
// turn. A single row fills both halves of its squares.
template <Factor kFactor, class V, int kPairs, int kWidth, class A, int kRows, class Panels>
HWY_INLINE void add_squares(V (&squares)[kPairs][kWidth], const A* const (&a)[kRows], int64_t at,
                            Panels& b) {
  Bits x[kPairs], w = take_weights<1, kWidth>(b, 0, 0);
  RABBET_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    x[i] =
        vzip1q_u64(load_low<8>(a[2 * i], at), load_low<8>(a[std::min(2 * i + 1, kRows - 1)], at));
  }
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j) {
    const Bits next = j + 1 < kWidth ? take_weights<1, kWidth>(b, 0, j + 1) : w;
    RABBET_UNROLL
    for (int i = 0; i < kPairs; ++i) squares[i][j] = add_square<kFactor>(squares[i][j], w, x[i]);
    w = next;
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
