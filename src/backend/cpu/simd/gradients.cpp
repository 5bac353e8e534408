#include "backend/cpu/simd/gradients.h"

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// So many sums do not wait for each other, and their addresses fit the registers.
constexpr int kTapsAtOnce = 9;

// One vector of channels, for the taps from `first` on. The last stands in for those after it.
HWY_NOINLINE void sum_taps(const DepthwiseSums& s, int64_t first, int64_t channel) {
  F sums[kTapsAtOnce];
  const float* x[kTapsAtOnce];
  RABBET_UNROLL
  for (int t = 0; t < kTapsAtOnce; ++t) {
    sums[t] = hn::Zero(kF);
    x[t] = s.x[std::min(first + t, s.taps - 1)] + channel;
  }
  const float* dy = s.dy + channel;
  const auto add_pixels = [&](int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
    for (const int32_t *offset = s.offsets, *end = offset + s.pixels; offset < end; ++offset) {
      const F factor = load(dy, lanes);
      dy += s.pitch;
      RABBET_UNROLL
      for (int t = 0; t < kTapsAtOnce; ++t)
        sums[t] = hn::MulAdd(load(x[t] + *offset), factor, sums[t]);
    }
  };
  s.channels - channel >= kLanes ? add_pixels(kLanes) : add_pixels(s.channels - channel);
  F kept[kTapsAtOnce];
  RABBET_UNROLL
  for (int t = 0; t < kTapsAtOnce; ++t) kept[t] = sums[t];
  for (int64_t t = 0; t < std::min<int64_t>(kTapsAtOnce, s.taps - first); ++t) {
    float* to = s.sums[first + t] + channel;
    store(s.adds ? load(to) + kept[t] : kept[t], to);
  }
}

void sum_depthwise(const DepthwiseSums& s) {
  for (int64_t channel = 0; channel < s.channels; channel += kLanes) {
    for (int64_t tap = 0; tap < s.taps; tap += kTapsAtOnce) sum_taps(s, tap, channel);
  }
}

// Lanes beyond the channels add zeros.
void add_to_maximum(const PoolTap* taps, int64_t count, const float* dy, int64_t channels) {
  const I one = hn::Set(kI, 1);
  for (int64_t c = 0; c < channels; c += kLanes) {
    const int64_t lanes = channels - c;
    F best = load(taps[0].x + c, lanes);
    I winner = hn::Zero(kI), tap = winner;
    for (int64_t t = 1; t < count; ++t) {
      const F x = load(taps[t].x + c, lanes);
      const auto wins = hn::AndNot(x <= best, best == best);  // NOLINT(misc-redundant-expression)
      tap += one;
      best = hn::IfThenElse(wins, x, best);
      winner = hn::IfThenElse(hn::RebindMask(kI, wins), tap, winner);
    }
    const F gradient = load(dy + c, lanes);
    for (int64_t t = 0; t < count; ++t, winner -= one) {
      float* sum = taps[t].sum + c;
      store(load(sum) + hn::IfThenElseZero(hn::RebindMask(kF, winner == hn::Zero(kI)), gradient),
            sum);
    }
  }
}

void differentiate_softmax(float* weights, float* slopes, int64_t size, float share,
                           const ScoreMask& masking) {
  F totals[2] = {hn::Zero(kF), hn::Zero(kF)};
  for (int64_t i = 0; i < size; i += kLanes) {
    const F total = hn::MulAdd(load(weights + i, size - i), load(slopes + i, size - i), totals[0]);
    totals[0] = totals[1];
    totals[1] = total;
  }
  const F mean = hn::SumOfLanes(kF, totals[0] + totals[1]) * splat(share);
  const F scale = splat(masking.scale);
  for (int64_t i = 0; i < size; i += kLanes) {
    const F weight = load(weights + i) * splat(share);
    store(weight, weights + i);
    store(weight * scale * (load(slopes + i) - mean), slopes + i);
  }
  if (masking.choice == nullptr) return;
  constexpr hn::Rebind<uint8_t, decltype(kF)> kBytes;
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    const I choice = hn::PromoteTo(kI, hn::LoadU(kBytes, masking.choice + i));
    store(hn::IfThenZeroElse(hn::RebindMask(kF, choice == hn::Zero(kI)), load(slopes + i)),
          slopes + i);
  }
  for (; i < size; ++i) slopes[i] = masking.choice[i] != 0 ? slopes[i] : 0;
}

}  // namespace

const Gradients kGradients{
    .depthwise = sum_depthwise, .to_maximum = add_to_maximum, .softmax = differentiate_softmax};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
