#include "backend/cpu/simd/attention.h"

#include <cmath>

#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Up to n scores from i on.
template <bool kMasked, bool kChosen>
HWY_INLINE F score_at(const float* row, const ScoreMask& m, int64_t i, int64_t n) {
  F product = load(row + i, n);
  if constexpr (kChosen) {
    constexpr hn::Rebind<uint8_t, decltype(kF)> kBytes;
    const auto choice =
        n >= kLanes ? hn::LoadU(kBytes, m.choice + i) : load_first(kBytes, m.choice + i, n);
    product =
        hn::IfThenZeroElse(hn::RebindMask(kF, hn::PromoteTo(kI, choice) == hn::Zero(kI)), product);
  }
  return hn::MulAdd(product, splat(m.scale), kMasked ? load(m.mask + i, n) : hn::Zero(kF));
}

// Writes the scores that are seen, and -infinity in the rest of their last vector. Gives the
// largest, or NaN if a later one plus -infinity is.
template <bool kMasked, bool kChosen>
HWY_INLINE F apply_mask(float* row, int64_t seen, int64_t size, ScoreMask m) {
  F largest = splat(-kInfinity), hidden = largest;
  for (int64_t i = seen; i < size; i += kLanes)
    hidden += score_at<kMasked, kChosen>(row, m, i, size - i);
  int64_t i = 0;
  _Pragma("GCC unroll 4") for (; i + kLanes <= seen; i += kLanes) {
    const F score = score_at<kMasked, kChosen>(row, m, i, kLanes);
    largest = hn::Max(largest, score);
    store(score, row + i);
  }
  if (i < seen) {
    const F score =
        hn::IfThenElse(hn::FirstN(kF, seen - i), score_at<kMasked, kChosen>(row, m, i, seen - i),
                       splat(-kInfinity));
    largest = hn::Max(largest, score);
    store(score, row + i);
  }
  return hn::AllFalse(kF, hn::IsNaN(hidden)) ? hn::MaxOfLanes(kF, largest) : splat(NAN);
}

// Gives the sum.
HWY_INLINE float exponentiate(float* row, int64_t size, F largest) {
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
  return hn::GetLane(hn::SumOfLanes(kF, total));
}

float weigh_scores(float* row, int64_t seen, int64_t size, const ScoreMask& m) {
  const F largest = m.choice != nullptr ? apply_mask<true, true>(row, seen, size, m)
                    : m.mask != nullptr ? apply_mask<true, false>(row, seen, size, m)
                                        : apply_mask<false, false>(row, seen, size, m);
  const float total = exponentiate(row, seen, largest);
  std::fill(row + seen, row + size, 0.F);
  return seen == 0 ? 0 : 1 / total;
}

void scale_rows(float* const* rows, int64_t count, int64_t size, const float* factors) {
  for (int64_t r = 0; r < count; ++r) {
    const F factor = splat(factors[r]);
    for (int64_t i = 0; i < size; i += kLanes)
      store(load(rows[r] + i, size - i) * factor, rows[r] + i, size - i);
  }
}

}  // namespace

const Scores kScores{.weigh = weigh_scores, .scale = scale_rows};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
