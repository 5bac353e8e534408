#include "backend/cpu/attention.h"

#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// The row has room for a whole last vector.
void weigh(float* row, int64_t size, float scale, const float* mask) {
  F largest = splat(-kInfinity);
  for (int64_t i = 0; i < size; i += kLanes) {
    F score = hn::MulAdd(load(row + i), splat(scale),
                         mask != nullptr ? load(mask + i, size - i) : hn::Zero(kF));
    if (size - i < kLanes)
      score = hn::IfThenElse(hn::FirstN(kF, size - i), score, splat(-kInfinity));
    largest = hn::Max(largest, score);
    store(score, row + i);
  }
  largest = hn::MaxOfLanes(kF, largest);
  F total = hn::Zero(kF);
  for (int64_t i = 0; i < size; i += kLanes) {
    const F weight = exp_of_negative(load(row + i) - largest);
    total += weight;
    store(weight, row + i);
  }
  const F share = splat(1) / hn::SumOfLanes(kF, total);
  for (int64_t i = 0; i < size; i += kLanes) store(load(row + i) * share, row + i);
}

}  // namespace

const Scores kScores{weigh};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
