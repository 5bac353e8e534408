#include "backend/cpu/attention.h"

#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Writes row * scale + mask, and -infinity in the rest of the last vector. Gives the largest.
template <bool kMasked>
HWY_INLINE F apply_mask(float* row, int64_t size, F scale, const float* mask) {
  F largest = splat(-kInfinity);
  int64_t i = 0;
  _Pragma("GCC unroll 4") for (; i + kLanes <= size; i += kLanes) {
    const F score = hn::MulAdd(load(row + i), scale, kMasked ? load(mask + i) : hn::Zero(kF));
    largest = hn::Max(largest, score);
    store(score, row + i);
  }
  if (i < size) {
    const F rest = kMasked ? load(mask + i, size - i) : hn::Zero(kF);
    const F score = hn::IfThenElse(hn::FirstN(kF, size - i), hn::MulAdd(load(row + i), scale, rest),
                                   splat(-kInfinity));
    largest = hn::Max(largest, score);
    store(score, row + i);
  }
  return hn::MaxOfLanes(kF, largest);
}

float weigh(float* row, int64_t size, float scale, const float* mask) {
  if (size == 0) return 0;
  const F largest = mask != nullptr ? apply_mask<true>(row, size, splat(scale), mask)
                                    : apply_mask<false>(row, size, splat(scale), mask);
  F total = hn::Zero(kF);
  int64_t i = 0;
  // Four at a time, since an exponential is one long chain.
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
    F weights[4];
    RABBET_UNROLL
    for (int j = 0; j < 4; ++j) weights[j] = exp_of_negative(load(row + i + j * kLanes) - largest);
    RABBET_UNROLL
    for (int j = 0; j < 4; ++j) store(weights[j], row + i + j * kLanes);
    total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
  }
  for (; i < size; i += kLanes) {
    const F weight = exp_of_negative(load(row + i) - largest);
    total += weight;
    store(weight, row + i);
  }
  return 1 / hn::GetLane(hn::SumOfLanes(kF, total));
}

void scale(float* const* rows, int64_t count, int64_t size, const float* factors) {
  for (int64_t r = 0; r < count; ++r) {
    const F factor = splat(factors[r]);
    for (int64_t i = 0; i < size; i += kLanes)
      store(load(rows[r] + i, size - i) * factor, rows[r] + i, size - i);
  }
}

}  // namespace

const Scores kScores{weigh, scale};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
