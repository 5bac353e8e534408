// From the sums of a product of bfloat16 to its results.
#pragma once

#include "backend/cpu/simd/bf16_products.h"
#include "backend/cpu/simd/bf16_vectors.h"
#include "backend/cpu/simd/math.h"

#ifdef RABBET_BF16
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// The sums of two tiles of rows by one panel. Row i of the product is sums[slots[i]].
struct Bf16Sums {
  HWY_ALIGN float sums[2 * kBf16Side][kBf16Panel];
  const uint8_t* slots;
  int64_t column;
};

// Finishes rows [row, end).
using Bf16Finisher = void (*)(const Bf16Product&, const Bf16Sums&, int64_t row, int64_t end);

HWY_INLINE F ungated(F x, F /*slope*/) { return x; }
HWY_INLINE F sloped(F x, F slope) { return hn::IfThenElse(x < hn::Zero(kF), x * slope, x); }
template <auto kGate>
HWY_INLINE F gated(F x, F /*slope*/) {
  return kGate(x);
}

// What a finisher may know as it is compiled: the sizes of a result and of a residual, which is 0
// without one, and whether a row has a second vector.
constexpr int kAtRunTime = -1;

template <auto kActivation, int kSize = kAtRunTime, int kResidual = kAtRunTime,
          int kWide = kAtRunTime>
void finish_bf16(const Bf16Product& p, const Bf16Sums& block, int64_t row, int64_t end) {
  const Bf16Finish& f = p.finish;
  const F low = splat(f.low), high = splat(f.high);
  const int64_t size = kSize != kAtRunTime ? kSize : f.size;
  const int64_t residual_size = kResidual != kAtRunTime ? kResidual
                                : p.residual != nullptr ? f.residual_size
                                                        : 0;
  std::byte* const* const c = p.c;
  const std::byte* const* const residual = p.residual;
  const uint8_t* const slots = block.slots;
  const int64_t columns = std::min(kBf16Panel, p.columns - block.column);
  for (int64_t lane = 0; lane < columns; lane += kBf16Lanes) {
    const int64_t at = p.first + block.column + lane, n = columns - lane;
    const bool wide = kWide != kAtRunTime && !HWY_ARCH_ARM ? kWide != 0 : n > kLanes;
    const auto part = [&](const float* from, int64_t shift, float otherwise) {
      return from != nullptr && (shift == 0 || wide) ? load(from + at + shift) : splat(otherwise);
    };
    const float* const slopes = kActivation == sloped ? f.slopes : nullptr;
    const F scale0 = part(f.scales, 0, 1), scale1 = part(f.scales, kLanes, 1);
    const F bias0 = part(f.bias, 0, 0), bias1 = part(f.bias, kLanes, 0);
    const F slope0 = part(slopes, 0, 0), slope1 = part(slopes, kLanes, 0);
    for (int64_t i = row; i < end; ++i) {
      const auto finished = [&](int64_t shift, F scale, F bias,
                                F slope) __attribute__((always_inline)) {
        F x = hn::MulAdd(load(block.sums[slots[i]] + lane + shift), scale, bias);
        if (residual_size == sizeof(uint16_t))
          x += load_floats(reinterpret_cast<const uint16_t*>(residual[i]) + at + shift, n - shift);
        if (residual_size == sizeof(float))
          x += load_floats(reinterpret_cast<const float*>(residual[i]) + at + shift, n - shift);
        return clamp(kActivation(x, slope), low, high);
      };
      const F x = finished(0, scale0, bias0, slope0);
      const F y = wide ? finished(kLanes, scale1, bias1, slope1) : x;
      if (size == sizeof(uint16_t)) {
        store_some(rounded(x, y), kBf16, reinterpret_cast<uint16_t*>(c[i]) + at, n);
      } else {
        auto* to = reinterpret_cast<float*>(c[i]) + at;
        store_some(x, kF, to, n);
        if (wide) store_some(y, kF, to + kLanes, n - kLanes);
      }
    }
  }
}

// Without an activation, a row is so little work that each branch would count.
template <int kSize, int kWide>
Bf16Finisher plain_finisher(const Bf16Product& p) {
  if (p.residual == nullptr) return finish_bf16<ungated, kSize, 0, kWide>;
  return p.finish.residual_size == 2 ? finish_bf16<ungated, kSize, 2, kWide>
                                     : finish_bf16<ungated, kSize, 4, kWide>;
}

// For the panel at `column`.
inline Bf16Finisher finisher_of(const Bf16Product& p, int64_t column) {
  const Bf16Finish& finish = p.finish;
  if (finish.slopes != nullptr) return finish_bf16<sloped>;
  if (finish.gate == Opcode::hard_swish) return finish_bf16<gated<hard_swish>>;
  if (finish.gate == Opcode::silu) return finish_bf16<gated<silu>>;
  if (finish.gate == Opcode::gelu) return finish_bf16<gated<gelu>>;
  if (finish.gate == Opcode::gelu_tanh) return finish_bf16<gated<gelu_tanh>>;
  if (HWY_ARCH_ARM || p.columns - column > kBf16Side)
    return finish.size == 2 ? plain_finisher<2, 1>(p) : plain_finisher<4, 1>(p);
  return finish.size == 2 ? plain_finisher<2, 0>(p) : plain_finisher<4, 0>(p);
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
