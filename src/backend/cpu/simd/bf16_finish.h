// From the sums of a product of bfloat16 to its results.
#pragma once

#include <tuple>
#include <utility>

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

template <auto kActivation>
void finish_bf16(const Bf16Product& p, const Bf16Sums& block, int64_t row, int64_t end) {
  const Bf16Finish& f = p.finish;
  const F low = splat(f.low), high = splat(f.high);
  const bool narrow = f.size == sizeof(uint16_t), narrow_residual = f.residual_size == 2;
  const auto [c, residual, slots] = std::tuple(p.c, p.residual, block.slots);
  const int64_t columns = std::min(kBf16Panel, p.columns - block.column);
  for (int64_t lane = 0; lane < columns; lane += kBf16Lanes) {
    const int64_t at = p.first + block.column + lane, n = columns - lane;
    const int64_t second = n > kLanes ? at + kLanes : at;
    const auto both = [&](const float* from, float otherwise) {
      return from != nullptr ? std::pair(load(from + at), load(from + second))
                             : std::pair(splat(otherwise), splat(otherwise));
    };
    const auto [scale0, scale1] = both(f.scales, 1);
    const auto [bias0, bias1] = both(f.bias, 0);
    const auto [slope0, slope1] = both(kActivation == sloped ? f.slopes : nullptr, 0);
    for (int64_t i = row; i < end; ++i) {
      const float* sums = block.sums[slots[i]] + lane;
      F x = hn::MulAdd(load(sums), scale0, bias0);
      F y = hn::MulAdd(load(sums + kLanes), scale1, bias1);
      if (residual != nullptr && narrow_residual) {
        const auto* from = reinterpret_cast<const uint16_t*>(residual[i]) + at;
        x += load_floats(from, n);
        y += load_floats(from + kLanes, n - kLanes);
      } else if (residual != nullptr) {
        const auto* from = reinterpret_cast<const float*>(residual[i]) + at;
        x += load_some(kF, from, n);
        y += load_some(kF, from + kLanes, n - kLanes);
      }
      x = clamp(kActivation(x, slope0), low, high);
      if (n > kLanes) y = clamp(kActivation(y, slope1), low, high);
      if (narrow) {
        store_some(rounded(x, y), kBf16, reinterpret_cast<uint16_t*>(c[i]) + at, n);
      } else {
        auto* to = reinterpret_cast<float*>(c[i]) + at;
        store_some(x, kF, to, n);
        if (n > kLanes) store_some(y, kF, to + kLanes, n - kLanes);
      }
    }
  }
}

inline Bf16Finisher finisher_of(const Bf16Finish& finish) {
  if (finish.slopes != nullptr) return finish_bf16<sloped>;
  if (!finish.gate) return finish_bf16<ungated>;
  if (finish.gate == Opcode::hard_swish) return finish_bf16<gated<hard_swish>>;
  if (finish.gate == Opcode::silu) return finish_bf16<gated<silu>>;
  return finish.gate == Opcode::gelu ? finish_bf16<gated<gelu>> : finish_bf16<gated<gelu_tanh>>;
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
#endif
