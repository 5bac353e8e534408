#include "backend/cpu/simd/slide.h"

#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

enum class Sliding { depthwise, max, average };

// The maximum drops a NaN, so a pool looks for one by itself.
template <Sliding kKind>
HWY_INLINE F with_tap(F total, F value, F weight) {
  if constexpr (kKind == Sliding::depthwise) {
    add_product(total, value, weight);
    return total;
  }
  return kKind == Sliding::max ? hn::Max(value, total) : total + value;
}

template <Sliding kKind>
HWY_INLINE F initial(const Slide& s, int64_t channel) {
  if (kKind == Sliding::max) return splat(-std::numeric_limits<float>::infinity());
  return kKind == Sliding::depthwise && s.finish.bias != nullptr ? load(s.finish.bias + channel)
                                                                 : hn::Zero(kF);
}

// A pool takes its bias last.
template <Sliding kKind>
HWY_INLINE F finished(const Slide& s, F total, int64_t channel) {
  if (kKind != Sliding::depthwise && s.finish.bias != nullptr)
    total += load(s.finish.bias + channel);
  if (s.finish.hard_swish) total = hard_swish(total);
  return clamp(total, splat(s.finish.low), splat(s.finish.high));
}

// kPixels neighbours, each of whose inputs is loaded once. At the edges, some inputs are padding
// and some of the neighbours do not exist. The last vector of channels overlaps the one before it.
// A pool gives false if an input may be NaN, which products of pairs show at half the cost.
template <Sliding kKind, int kSize, int kStride, int kPixels, bool kEdge>
HWY_NOINLINE bool neighbours(const Slide& shared, int64_t x) {
  const Slide s = shared;
  constexpr int kInputs = (kPixels - 1) * kStride + kSize;
  const int64_t start = x * kStride - s.before;
  F products = hn::Zero(kF);
  for (int64_t next = 0; next < s.channels; next += kLanes) {
    const int64_t channel = std::min(next, s.channels - kLanes);
    F totals[kPixels];
    RABBET_UNROLL
    for (F& total : totals) total = initial<kKind>(s, channel);
    for (int64_t line = 0; line < s.line_count; ++line) {
      F weights[kSize];
      RABBET_UNROLL
      for (int k = 0; k < kSize; ++k) {
        weights[k] = kKind == Sliding::depthwise ? load(s.weights[line] + k * s.channels + channel)
                                                 : hn::Zero(kF);
      }
      const float* from = s.lines[line] + s.shift + start * s.pitch + channel;
      F previous = hn::Zero(kF), line_products = previous;
      RABBET_UNROLL
      for (int i = 0; i < kInputs; ++i, from += s.pitch) {
        // Keeps the compiler from holding each pixel's address on the stack.
        asm("" : "+r"(from));
        if (kEdge && static_cast<uint64_t>(start + i) >= static_cast<uint64_t>(s.width)) continue;
        const F value = load(from);
        if (kKind == Sliding::max && (kEdge || (kInputs - i) % 2 == 1))
          line_products = hn::MulAdd(previous, value, line_products);
        previous = value;
        RABBET_UNROLL
        for (int k = 0; k < kSize; ++k) {
          if (i < k || (i - k) % kStride != 0 || (i - k) / kStride >= kPixels) continue;
          totals[(i - k) / kStride] = with_tap<kKind>(totals[(i - k) / kStride], value, weights[k]);
        }
      }
      if (kKind == Sliding::max) products += line_products;
    }
    float* to = s.out + (x - s.first) * s.out_pitch + channel;
    RABBET_UNROLL
    for (int i = 0; i < kPixels; ++i, to += s.out_pitch) {
      asm("" : "+r"(to));
      if (!kEdge || x + i < s.end) store(finished<kKind>(s, totals[i], channel), to);
    }
  }
  return hn::AllFalse(kF, hn::IsNaN(products));
}

template <Sliding kKind>
void slide_any(const Slide& shared);

template <Sliding kKind, int kSize, int kStride>
void slide_fixed(const Slide& s) {
  constexpr int kPixels = kSlidePixels;
  for (int64_t x = s.first; x < s.end; x += kPixels) {
    const int64_t start = x * kStride - s.before;
    const bool inside =
        start >= 0 && start + (kPixels - 1) * kStride + kSize <= s.width && x + kPixels <= s.end;
    const bool done = inside ? neighbours<kKind, kSize, kStride, kPixels, false>(s, x)
                             : neighbours<kKind, kSize, kStride, kPixels, true>(s, x);
    if (kKind == Sliding::max && !done) return slide_any<kKind>(s);
  }
}

// One pixel of any window, kWidth vectors of channels at a time, over the taps [first, end).
template <Sliding kKind, int kWidth>
HWY_INLINE void pixel(const Slide& s, int64_t x, int64_t channel, int64_t first, int64_t end,
                      float scale) {
  const int64_t lanes = kWidth > 1 ? kLanes : s.channels - channel;
  F totals[kWidth], squares[kWidth];  // A sum of squares is NaN only if a term is.
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j) {
    totals[j] = initial<kKind>(s, channel + j * kLanes);
    squares[j] = hn::Zero(kF);
  }
  for (int64_t line = 0; line < s.line_count; ++line) {
    for (int64_t k = first; k < end; ++k) {
      const float* from =
          s.lines[line] + s.shift + (x * s.stride - s.before + k * s.dilation) * s.pitch + channel;
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        const F weight = kKind == Sliding::depthwise
                             ? load(s.weights[line] + k * s.channels + channel + j * kLanes, lanes)
                             : hn::Zero(kF);
        const F value = load(from + j * kLanes, lanes);
        totals[j] = with_tap<kKind>(totals[j], value, weight);
        if (kKind == Sliding::max) squares[j] = hn::MulAdd(value, value, squares[j]);
      }
    }
  }
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j) {
    if (kKind == Sliding::max)
      totals[j] = hn::IfThenElse(hn::IsNaN(squares[j]), squares[j], totals[j]);
    const F total = kKind == Sliding::average ? totals[j] * splat(scale) : totals[j];
    store(finished<kKind>(s, total, channel + j * kLanes),
          s.out + (x - s.first) * s.out_pitch + channel + j * kLanes, lanes);
  }
}

template <Sliding kKind>
void slide_any(const Slide& shared) {
  const Slide s = shared;
  for (int64_t x = s.first; x < s.end; ++x) {
    const int64_t start = x * s.stride - s.before;
    const auto taps_before = [&](int64_t limit) {
      if (limit <= start) return int64_t{0};
      return start + (s.size - 1) * s.dilation < limit
                 ? s.size
                 : (limit - start + s.dilation - 1) / s.dilation;
    };
    const int64_t first = taps_before(0), end = taps_before(s.width);
    const int64_t divisor =
        s.line_divisor * (s.after < 0 ? end - first : taps_before(s.width + s.after));
    const float scale = 1.F / static_cast<float>(std::max<int64_t>(divisor, 1));
    int64_t channel = 0;
    for (; channel + 4 * kLanes <= s.channels; channel += 4 * kLanes)
      pixel<kKind, 4>(s, x, channel, first, end, scale);
    for (; channel < s.channels; channel += kLanes)
      pixel<kKind, 1>(s, x, channel, first, end, scale);
  }
}

// The first of the window sizes that fits has its own code.
template <Sliding kKind, int... kSizes>
void slide_dense(const Slide& s) {
  const bool fixed =
      s.dilation == 1 && s.stride <= 2 && s.channels >= kLanes && s.end - s.first > 2;
  const auto run = [&](int size, void (*dense)(const Slide&), void (*strided)(const Slide&)) {
    if (fixed && s.size == size) (s.stride == 1 ? dense : strided)(s);
    return fixed && s.size == size;
  };
  if (!(run(kSizes, slide_fixed<kKind, kSizes, 1>, slide_fixed<kKind, kSizes, 2>) || ...))
    slide_any<kKind>(s);
}

// At stride 1, every dth output of a window dilated by d is a dense window over every dth input.
template <Sliding kKind, int... kSizes>
void slide(const Slide& s) {
  const int64_t d = s.dilation;
  if (d == 1 || s.stride > 1 || s.end - s.first < 4 * d) return slide_dense<kKind, kSizes...>(s);
  for (int64_t phase = 0; phase < d; ++phase) {
    const int64_t start = s.first + phase - s.before, left = (start % d + d) % d;
    Slide part = s;
    part.shift = left * s.pitch;
    part.width = (s.width - left + d - 1) / d;
    part.pitch *= d;
    part.dilation = 1;
    part.before = (left - start) / d;
    part.first = 0;
    part.end = (s.end - s.first - phase + d - 1) / d;
    part.out += phase * s.out_pitch;
    part.out_pitch *= d;
    slide_dense<kKind, kSizes...>(part);
  }
}

}  // namespace

const Slides kSlides{.depthwise = slide<Sliding::depthwise, 3, 5, 7>,
                     .max = slide<Sliding::max, 2, 3>,
                     .average = slide_any<Sliding::average>};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
