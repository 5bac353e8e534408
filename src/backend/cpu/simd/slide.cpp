#include "backend/cpu/simd/slide.h"

#include <utility>

#include "backend/cpu/simd/loops.h"
#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

enum class Sliding { depthwise, max, average };

// Each tap's weights are a stream of their own.
constexpr int64_t kChannelsAhead = 32;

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

// All of Finish but the activation, for totals that lie `step` channels apart. A pool takes its
// bias last.
template <Sliding kKind, int kCount>
HWY_INLINE void finish_totals(F (&totals)[kCount], const Slide& s, int64_t channel, int64_t step) {
  if (kKind != Sliding::depthwise && HWY_UNLIKELY(s.finish.bias != nullptr)) {
    RABBET_UNROLL
    for (int i = 0; i < kCount; ++i) totals[i] += load(s.finish.bias + channel + i * step);
  }
  if (HWY_UNLIKELY(s.finish.hard_swish)) {
    RABBET_UNROLL
    for (F& total : totals) total = hard_swish(total);
  }
  RABBET_UNROLL
  for (F& total : totals) total = clamp(total, splat(s.finish.low), splat(s.finish.high));
}

HWY_INLINE void activate(const Slide& s, float* values, int64_t count) {
  const Block block{reinterpret_cast<std::byte*>(values), 0, sizeof(float)};
  const Block blocks[] = {block, block};
  s.finish.activation(blocks, 1, count);
}

// One input line's share of kPixels neighbours, from pixel `start` on. Each input is loaded once.
// A pool gives products of pairs of them, which show a NaN at half the cost of looking for it.
template <Sliding kKind, int kSize, int kStride, bool kEdge, int kPixels>
HWY_INLINE F add_line(F (&totals)[kPixels], const Slide& s, const float* from,
                      const F (&weights)[kSize], int64_t start) {
  constexpr int kInputs = (kPixels - 1) * kStride + kSize;
  F previous = hn::Zero(kF), products = previous;
  RABBET_UNROLL
  for (int i = 0; i < kInputs; ++i, from += s.pitch) {
    // Keeps the compiler from holding each pixel's address on the stack.
    asm("" : "+r"(from));
    if (kEdge && HWY_UNLIKELY(static_cast<uint64_t>(start + i) >= static_cast<uint64_t>(s.width)))
      continue;
    const F value = load(from);
    if (kKind == Sliding::max && (kEdge || (kInputs - i) % 2 == 1))
      products = hn::MulAdd(previous, value, products);
    previous = value;
    RABBET_UNROLL
    for (int k = 0; k < kSize; ++k) {
      if (i < k || (i - k) % kStride != 0 || (i - k) / kStride >= kPixels) continue;
      totals[(i - k) / kStride] = with_tap<kKind>(totals[(i - k) / kStride], value, weights[k]);
    }
  }
  return products;
}

// Stores the first `count`.
template <Sliding kKind, int kPixels>
HWY_INLINE void write_neighbours(F (&totals)[kPixels], const Slide& s, int64_t channel, float* to,
                                 int64_t count) {
  finish_totals<kKind>(totals, s, channel, 0);
  if (HWY_UNLIKELY(s.finish.activation != nullptr)) {
    HWY_ALIGN float room[kPixels * kLanes];
    RABBET_UNROLL
    for (int i = 0; i < kPixels; ++i) store(totals[i], room + i * kLanes);
    activate(s, room, std::min<int64_t>(count, kPixels) * kLanes);
    RABBET_UNROLL
    for (int i = 0; i < kPixels; ++i) totals[i] = load(room + i * kLanes);
  }
  RABBET_UNROLL
  for (int i = 0; i < kPixels; ++i, to += s.out_pitch) {
    asm("" : "+r"(to));
    if (i >= count) break;
    store(totals[i], to);
  }
}

// kPixels neighbours in each line. At the edges, some inputs are padding and some of the neighbours
// do not exist. One vector of channels goes down all the lines, whose inputs then stay in the first
// cache; the last vector overlaps the one before it. A pool gives false if an input may be NaN.
template <Sliding kKind, int kSize, int kStride, int kPixels, bool kEdge>
HWY_NOINLINE bool neighbours(const Slide& shared, int64_t x) {
  const Slide s = shared;
  const int64_t start = x * kStride - s.before;
  F products = hn::Zero(kF);
  for (int64_t next = 0; next < s.channels; next += kLanes) {
    const int64_t channel = std::min(next, s.channels - kLanes);
    const int64_t shift = s.shift + start * s.pitch + channel;
    const int64_t out_shift = s.out_shift + (x - s.first) * s.out_pitch + channel;
    if (kKind == Sliding::depthwise && x == s.first) {
      for (size_t i = next + kChannelsAhead; i < s.cold_weights.size(); i += s.channels)
        __builtin_prefetch(&s.cold_weights[i]);
    }
    for (const SlideLine& line : s.lines) {
      F totals[kPixels];
      RABBET_UNROLL
      for (F& total : totals) total = initial<kKind>(s, channel);
      for (int64_t i = 0; i < line.count; ++i) {
        F weights[kSize];
        RABBET_UNROLL
        for (int k = 0; k < kSize; ++k) {
          weights[k] = kKind == Sliding::depthwise
                           ? load(line.weights[i] + k * s.channels + channel)
                           : hn::Zero(kF);
        }
        const F pairs = add_line<kKind, kSize, kStride, kEdge>(totals, s, line.inputs[i] + shift,
                                                               weights, start);
        if (kKind == Sliding::max) products += pairs;
      }
      write_neighbours<kKind>(totals, s, channel, line.out + out_shift,
                              kEdge ? s.end - x : kPixels);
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

// A line's taps [first, end) lie in the input, and so many count toward an average.
struct PixelTaps {
  int64_t first, end, counted;
};

HWY_INLINE PixelTaps taps_of_pixel(const Slide& s, int64_t x) {
  const int64_t start = x * s.stride - s.before;
  const auto taps_before = [&](int64_t limit) {
    if (limit <= start) return int64_t{0};
    return start + (s.size - 1) * s.dilation < limit
               ? s.size
               : (limit - start + s.dilation - 1) / s.dilation;
  };
  const int64_t first = taps_before(0), end = taps_before(s.width);
  return {first, end, s.after < 0 ? end - first : taps_before(s.width + s.after)};
}

HWY_INLINE float scale_of(const SlideLine& line, int64_t counted) {
  return 1.F / static_cast<float>(std::max<int64_t>(line.divisor * counted, 1));
}

// One pixel of any window, kWidth vectors of channels at a time, over the taps [first, end).
template <Sliding kKind, int kWidth>
HWY_INLINE void pixel(const Slide& s, const SlideLine& line, int64_t x, int64_t channel,
                      int64_t first, int64_t end, float scale) {
  const int64_t lanes = kWidth > 1 ? kLanes : s.channels - channel;
  F totals[kWidth], squares[kWidth];  // A sum of squares is NaN only if a term is.
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j) {
    totals[j] = initial<kKind>(s, channel + j * kLanes);
    squares[j] = hn::Zero(kF);
  }
  for (int64_t i = 0; i < line.count; ++i) {
    for (int64_t k = first; k < end; ++k) {
      const float* from =
          line.inputs[i] + s.shift + (x * s.stride - s.before + k * s.dilation) * s.pitch + channel;
      RABBET_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        const F weight = kKind == Sliding::depthwise
                             ? load(line.weights[i] + k * s.channels + channel + j * kLanes, lanes)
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
    if (kKind == Sliding::average) totals[j] *= splat(scale);
  }
  finish_totals<kKind>(totals, s, channel, kLanes);
  float* to = line.out + s.out_shift + (x - s.first) * s.out_pitch + channel;
  RABBET_UNROLL
  for (int j = 0; j < kWidth; ++j) store(totals[j], to + j * kLanes, lanes);
}

template <Sliding kKind>
HWY_INLINE void slide_line(const Slide& s, const SlideLine& line) {
  for (int64_t x = s.first; x < s.end; ++x) {
    const auto [first, end, counted] = taps_of_pixel(s, x);
    const float scale = scale_of(line, counted);
    int64_t channel = 0;
    for (; channel + 4 * kLanes <= s.channels; channel += 4 * kLanes)
      pixel<kKind, 4>(s, line, x, channel, first, end, scale);
    for (; channel < s.channels; channel += kLanes)
      pixel<kKind, 1>(s, line, x, channel, first, end, scale);
    if (s.finish.activation != nullptr)
      activate(s, line.out + s.out_shift + (x - s.first) * s.out_pitch, s.channels);
  }
}

template <Sliding kKind>
void slide_any(const Slide& shared) {
  const Slide s = shared;
  for (const SlideLine line : s.lines) slide_line<kKind>(s, line);
}

// As `neighbours`, for any window. They share only the weights, but no sum waits for the last.
template <Sliding kKind>
HWY_NOINLINE bool any_neighbours(const Slide& shared, int64_t x) {
  const Slide s = shared;
  const int64_t start = x * s.stride - s.before, step = s.stride * s.pitch;
  const int64_t count = std::min<int64_t>(kSlidePixels, s.end - x);
  const PixelTaps left = taps_of_pixel(s, x), right = taps_of_pixel(s, x + count - 1);
  // The taps from left.first up to this one lie in the input for all the neighbours.
  const int64_t shared_end = taps_of_pixel(s, x + kSlidePixels - 1).end;
  float scales[kSlidePixels]{};
  int64_t scaled_by = -1;
  F squares = hn::Zero(kF);
  for (int64_t next = 0; next < s.channels; next += kLanes) {
    const int64_t channel = std::min(next, s.channels - kLanes);
    for (const SlideLine& line : s.lines) {
      if (kKind == Sliding::average && std::exchange(scaled_by, line.divisor) != line.divisor) {
        for (int64_t p = 0; p < count; ++p)
          scales[p] = scale_of(line, taps_of_pixel(s, x + p).counted);
      }
      F totals[kSlidePixels];
      RABBET_UNROLL
      for (F& total : totals) total = initial<kKind>(s, channel);
      for (int64_t i = 0; i < line.count; ++i) {
        for (int64_t k = right.first; k < left.end; ++k) {
          const F weight = kKind == Sliding::depthwise
                               ? load(line.weights[i] + k * s.channels + channel)
                               : hn::Zero(kF);
          const int64_t at = start + k * s.dilation;
          const auto add_tap = [&](auto is_inside) __attribute__((always_inline)) {
            const float* from = line.inputs[i] + s.shift + at * s.pitch + channel;
            F tap_squares = hn::Zero(kF);
            RABBET_UNROLL
            for (int p = 0; p < kSlidePixels; ++p, from += step) {
              if (!is_inside(at + p * s.stride)) continue;
              const F value = load(from);
              totals[p] = with_tap<kKind>(totals[p], value, weight);
              if (kKind == Sliding::max) tap_squares = hn::MulAdd(value, value, tap_squares);
            }
            if (kKind == Sliding::max) squares += tap_squares;
          };
          if (k >= left.first && k < shared_end) {
            add_tap([](int64_t) { return true; });
          } else {
            add_tap([&](int64_t place) {
              return static_cast<uint64_t>(place) < static_cast<uint64_t>(s.width);
            });
          }
        }
      }
      if (kKind == Sliding::average) {
        RABBET_UNROLL
        for (int p = 0; p < kSlidePixels; ++p) totals[p] *= splat(scales[p]);
      }
      write_neighbours<kKind>(totals, s, channel,
                              line.out + s.out_shift + (x - s.first) * s.out_pitch + channel,
                              count);
    }
  }
  return hn::AllFalse(kF, hn::IsNaN(squares));
}

template <Sliding kKind>
void slide_unknown(const Slide& s) {
  bool done = s.channels >= kLanes && s.end - s.first > kSlidePixels / 2;
  for (int64_t x = s.first; done && x < s.end; x += kSlidePixels)
    done = any_neighbours<kKind>(s, x);
  if (!done) slide_any<kKind>(s);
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
    slide_unknown<kKind>(s);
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
    part.out_shift = phase * s.out_pitch;
    part.out_pitch *= d;
    slide_dense<kKind, kSizes...>(part);
  }
}

}  // namespace

const Slides kSlides{.depthwise = slide<Sliding::depthwise, 3, 5, 7>,
                     .max = slide<Sliding::max, 2, 3>,
                     .average = slide_unknown<Sliding::average>};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
