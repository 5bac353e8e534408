// The work that a result's Twin stands for.
#pragma once

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {

// A gate is fetched so many rows before its use.
constexpr int64_t kGateRowsAhead = 32;

// x where 0 < y < limit, and otherwise 0. A limit of NaN is none.
HWY_INLINE F gated(F x, F y, F limit) {
  return hn::IfThenElseZero(hn::AndNot(y >= limit, y > hn::Zero(kF)), x);
}

HWY_INLINE float* twin_of(const float* result, const Twin& twin) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<float*>(reinterpret_cast<intptr_t>(result) + twin.shift);
}

// For a twin that is a gate, and the result that will go to `place`.
HWY_INLINE F gated(F x, const Twin& twin, const float* place, int64_t lanes) {
  return gated(x, load(twin_of(place, twin), lanes), splat(twin.limit));
}

// Writes sums through the gate to their places, or copies them to the twins of those. Rows of
// `sums` are whole vectors, and those of `to` lie `pitch` floats apart.
HWY_NOINLINE inline void meet_twin(Twin twin, const float* sums, float* to, int64_t pitch,
                                   int64_t rows, int64_t columns) {
  for (; rows > 0; --rows, to += pitch) {
    __builtin_prefetch(twin_of(to + kGateRowsAhead * pitch, twin), 0, 2);
    for (int64_t j = 0; j < columns; j += kLanes, sums += kLanes) {
      if (twin.kind == Twin::Kind::gate) {
        store(gated(load(sums), twin, to + j, columns - j), to + j, columns - j);
      } else {
        store(load(sums), twin_of(to + j, twin), columns - j);
      }
    }
  }
}

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
