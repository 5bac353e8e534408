#include "backend/cpu/simd/winograd.h"

#include <bit>
#include <limits>

#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/neon_tiles.h"
#include "backend/cpu/simd/transpose.h"
#include "backend/cpu/simd/twin.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

constexpr float kPointA = 0.707106781F, kPointB = 1.414213562F;
// The Lagrange denominators of +-a and +-b, which the filters' transform leaves to the outputs'.
constexpr float kOverA = -1 / 1.5F, kOverB = 1 / 6.F;

// even + p * odd for p = a, -a, b, -b.
HWY_INLINE void at_points(F even_a, F odd_a, F even_b, F odd_b, F* r) {
  r[1] = hn::MulAdd(splat(kPointA), odd_a, even_a);
  r[2] = hn::NegMulAdd(splat(kPointA), odd_a, even_a);
  r[3] = hn::MulAdd(splat(kPointB), odd_b, even_b);
  r[4] = hn::NegMulAdd(splat(kPointB), odd_b, even_b);
}

HWY_INLINE void transform_input(const F* d, F* r) {
  r[0] = hn::NegMulAdd(splat(2.5F), d[2], d[0] + d[4]);
  r[5] = hn::NegMulAdd(splat(2.5F), d[3], d[1] + d[5]);
  at_points(hn::NegMulAdd(splat(2), d[2], d[4]), hn::NegMulAdd(splat(2), d[1], d[3]),
            hn::NegMulAdd(splat(0.5F), d[2], d[4]), hn::NegMulAdd(splat(0.5F), d[1], d[3]), r);
}

HWY_INLINE void transform_output(const F* m, F* y) {
  const F sum_a = m[1] + m[2], difference_a = m[1] - m[2];
  const F sum_b = m[3] + m[4], difference_b = m[3] - m[4];
  y[0] = hn::MulAdd(splat(kOverA), sum_a, hn::MulAdd(splat(kOverB), sum_b, m[0]));
  y[1] = hn::MulAdd(splat(kOverA * kPointA), difference_a, splat(kOverB * kPointB) * difference_b);
  y[2] = hn::MulAdd(splat(kOverA / 2), sum_a, splat(kOverB * 2) * sum_b);
  y[3] = hn::MulAdd(splat(kOverA * kPointA / 2), difference_a,
                    hn::MulAdd(splat(kOverB * kPointB * 2), difference_b, m[5]));
}

// Steps a pointer where the compiler would rather keep 36 of them on the stack.
template <class T>
HWY_INLINE void step_pointer(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

HWY_INLINE float sum_of(F v) { return hn::GetLane(hn::SumOfLanes(kF, v)); }

HWY_INLINE void input_vector(const WinogradTile& tile, int64_t channel, int64_t lanes, float* to,
                             int64_t stride, F& total, F* probes) {
  F half[6][6], squares[2] = {hn::Zero(kF), hn::Zero(kF)};
  RABBET_UNROLL
  for (int x = 0; x < 6; ++x) {
    F column[6], result[6];
    RABBET_UNROLL
    for (int y = 0; y < 6; ++y) {
      column[y] = load(tile.pixels[y * 6 + x] + channel, lanes);
      squares[y % 2] = hn::MulAdd(column[y], column[y], squares[y % 2]);
    }
    transform_input(column, result);
    RABBET_UNROLL
    for (int y = 0; y < 6; ++y) half[y][x] = result[y];
  }
  const F gain = load(tile.gains + channel, lanes);
  total = hn::MulAdd(squares[0] + squares[1], gain, total);
  RABBET_UNROLL
  for (int i = 0; i < 4; ++i) {
    const F probe = load(tile.probes[i] + channel, lanes);
    probes[i] = hn::MulAdd(probe * probe, gain, probes[i]);
  }
  RABBET_UNROLL
  for (const auto& row : half) {
    F result[6];
    transform_input(row, result);
    RABBET_UNROLL
    for (const F value : result) {
      store(value, to);
      step_pointer(to, stride);
    }
  }
}

void transform_inputs(const WinogradTile& tile, int64_t first, int64_t channels, float* to,
                      int64_t stride, Energies& energies) {
  F total = hn::Zero(kF), probes[4] = {total, total, total, total};
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes)
    input_vector(tile, first + c, kLanes, to + c, stride, total, probes);
  if (c < channels) input_vector(tile, first + c, channels - c, to + c, stride, total, probes);
  energies.total += sum_of(total);
  RABBET_UNROLL
  for (int i = 0; i < 4; ++i) energies.probes[i] += sum_of(probes[i]);
}

const float* widen_filters(PackedFloats from, int64_t channels, int64_t width, float* room) {
  if (!from.is_narrow()) return from.as<float>();
  for (int64_t j = 0; j < width; j += kLanes) {
    const F scale = from.scales != nullptr ? load(from.scales + j) : splat(1);
    for (int64_t start = j; start < channels * 9 * width; start += 9 * width) {
      F taps[9];
      load_halves(from.dtype, taps,
                  [&](int tap) { return from.as<uint16_t>() + start + tap * width; });
      RABBET_UNROLL
      for (int tap = 0; tap < 9; ++tap) store(taps[tap] * scale, room + start + tap * width);
    }
  }
  return room;
}

// The rows of the 6x6 at 0 and infinity are a filter's own first and last.
constexpr float kPoints[] = {0, kPointA, -kPointA, kPointB, -kPointB, 0};
constexpr bool is_outer(int row) { return row == 0 || row == 5; }

// One column of a filter, as a polynomial at `point`.
template <bool kOuter>
HWY_INLINE F column_at(const float* tap, int64_t width, float point) {
  if (kOuter) return load(tap);
  return hn::MulAdd(hn::MulAdd(load(tap + 6 * width), splat(point), load(tap + 3 * width)),
                    splat(point), load(tap));
}

template <bool kOuter>
HWY_INLINE void filter_row(const float* from, int64_t channels, int64_t width, float point,
                           float* to, int64_t stride) {
  for (int64_t c = 0; c < channels; ++c, from += 8 * width) {
    for (int64_t j = 0; j < width; j += kLanes, from += kLanes, to += kLanes) {
      F g[3], r[6];
      RABBET_UNROLL
      for (int x = 0; x < 3; ++x) g[x] = column_at<kOuter>(from + x * width, width, point);
      r[0] = g[0];
      r[5] = g[2];
      at_points(hn::MulAdd(splat(0.5F), g[2], g[0]), g[1], hn::MulAdd(splat(2), g[2], g[0]), g[1],
                r);
      RABBET_UNROLL
      for (int x = 0; x < 6; ++x) store(r[x], to + x * stride);
    }
  }
}

void transform_filters(const float* from, int64_t channels, int64_t width, int row, float* to,
                       int64_t stride) {
  if (is_outer(row))
    return filter_row<true>(from + (row == 5 ? 6 * width : 0), channels, width, 0, to, stride);
  filter_row<false>(from, channels, width, kPoints[row], to, stride);
}

constexpr int kTiles = FewTiles::kTiles;
// With 16 registers, a row of the 6x6 is taken in halves.
constexpr int kRowPart = kRegisters == 32 ? 6 : 3;

// NEON multiplies by one lane of a register, so there a vector takes one channel of all the tiles:
// each square of tiles by channels is transposed where it lies.
#if HWY_ARCH_ARM
static_assert(kTiles == kLanes);

void arrange_few(float* inputs, int64_t count, int64_t stride) {
  for (; count > 0; --count, inputs += stride) {
    for (float* corner = inputs; corner < inputs + FewTiles::kPiece; corner += kLanes) {
      F square[kLanes];
      RABBET_UNROLL
      for (int t = 0; t < kTiles; ++t) square[t] = load(corner + t * FewTiles::kPiece);
      transpose_square(square);
      RABBET_UNROLL
      for (int t = 0; t < kTiles; ++t) store(square[t], corner + t * FewTiles::kPiece);
    }
  }
}

HWY_INLINE void add_tiles(F (&totals)[kTiles], const float* inputs, int64_t c, F filter) {
  const Bits x = load_in_turn(inputs, ((c & 3) * FewTiles::kPiece + (c & ~3)) * sizeof(float));
  const auto w = reinterpret_cast<Bits>(filter.raw);
  totals[0] = add_by_lane<Factor::floats, 0>(totals[0], w, x);
  totals[1] = add_by_lane<Factor::floats, 1>(totals[1], w, x);
  totals[2] = add_by_lane<Factor::floats, 2>(totals[2], w, x);
  totals[3] = add_by_lane<Factor::floats, 3>(totals[3], w, x);
}
#else
void arrange_few(float* /*inputs*/, int64_t /*count*/, int64_t /*stride*/) {}

HWY_INLINE void add_tiles(F (&totals)[kTiles], const float* inputs, int64_t c, F filter) {
  RABBET_UNROLL
  for (int t = 0; t < kTiles; ++t) add_product(totals[t], inputs[t * FewTiles::kPiece + c], filter);
}
#endif

// Filters that are fetched meanwhile: so many bytes for each three positions of a channel.
struct Prefetch {
  const char* next;
  int64_t step;
};

// Part of a row of the 6x6, from kFirst on, for one piece of the channels.
template <bool kOuter, int kFirst>
HWY_NOINLINE void multiply_part(const FewTiles& p, float point, bool fresh, Prefetch& shared) {
  F totals[kRowPart][kTiles];
  const float* inputs[kRowPart];
  float* const sums = p.sums + kFirst * p.sum_stride;
  RABBET_UNROLL
  for (int x = 0; x < kRowPart; ++x) {
    inputs[x] = p.inputs + (kFirst + x) * p.input_stride;
    RABBET_UNROLL
    for (int t = 0; t < kTiles; ++t)
      totals[x][t] = fresh ? hn::Zero(kF) : load(sums + x * p.sum_stride + t * kLanes);
  }
  const char* ahead = shared.next;
  const auto* from = p.filters.as<float>();
  const int64_t ahead_step = shared.step;
  for (int64_t c = 0, end = p.channels; c < end; ++c, from += 9 * kLanes) {
    for (int i = 0; i < kRowPart / 3; ++i, ahead += ahead_step) __builtin_prefetch(ahead, 0, 2);
    const auto use = [&](int x, F filter) HWY_ATTR __attribute__((always_inline)) {
      add_tiles(totals[x - kFirst], inputs[x - kFirst], c, filter);
    };
    const F left = column_at<kOuter>(from, kLanes, point);
    const F right = column_at<kOuter>(from + 2 * kLanes, kLanes, point);
    if (kFirst == 0) use(0, left);
    if (kFirst + kRowPart == 6) use(5, right);
    RABBET_UNROLL
    for (int x = kFirst | 1; x < kFirst + kRowPart - 1; x += 2) {
      const F even = hn::MulAdd(splat(x == 1 ? 0.5F : 2.F), right, left);
      const F odd = splat(kPoints[x]) * column_at<kOuter>(from + kLanes, kLanes, point);
      const F plus = even + odd, minus = even - odd;
      use(x, plus);
      use(x + 1, minus);
    }
  }
  shared.next = ahead;
  const int64_t stride = p.sum_stride;
  RABBET_UNROLL
  for (int x = 0; x < kRowPart; ++x) {
    RABBET_UNROLL
    for (int t = 0; t < kTiles; ++t) store(totals[x][t], sums + x * stride + t * kLanes);
  }
}

template <bool kOuter>
void multiply_row(const FewTiles& p, float point, bool fresh, Prefetch& ahead) {
  multiply_part<kOuter, 0>(p, point, fresh, ahead);
  if constexpr (kRowPart < 6) multiply_part<kOuter, 6 - kRowPart>(p, point, fresh, ahead);
}

void multiply_few(const FewTiles& p) {
  constexpr int64_t kPiece = FewTiles::kPiece;

  for (int64_t c = 0; c < p.channels; c += kPiece) {
    FewTiles part = p;
    part.channels = std::min(kPiece, p.channels - c);
    const PackedFloats piece = p.filters.after(c * 9 * kLanes, 0);
    const float* filters = widen_filters(piece, part.channels, kLanes, p.widened);
    // Each piece fetches the next one's filters.
    Prefetch ahead{piece.after(part.channels * 9 * kLanes, 0).as<char>(),
                   9 * kLanes * piece.element_bytes() / 12};
    for (int row = 0; row < 6; ++row) {
      part.filters = filters + (row == 5 ? 6 * kLanes : 0);
      part.inputs = p.inputs + (c / kPiece * 6 + row) * 6 * p.input_stride;
      part.sums = p.sums + 6 * p.sum_stride * row;
      (is_outer(row) ? multiply_row<true> : multiply_row<false>)(part, kPoints[row], c == 0, ahead);
    }
  }
}

HWY_INLINE void output_vector(const float* from, int64_t stride, float* const* pixels,
                              const float* const* residuals, int64_t column, int64_t lanes, F bias,
                              F low, F high, const Twin* gate) {
  F half[4][6];
  RABBET_UNROLL
  for (int y = 0; y < 6; ++y) {
    F row[6], result[4];
    RABBET_UNROLL
    for (F& value : row) {
      value = load(from);
      step_pointer(from, stride);
    }
    transform_output(row, result);
    RABBET_UNROLL
    for (int x = 0; x < 4; ++x) half[x][y] = result[x];
  }
  RABBET_UNROLL
  for (int x = 0; x < 4; ++x) {
    F result[4];
    transform_output(half[x], result);
    RABBET_UNROLL
    for (int y = 0; y < 4; ++y) {
      if (pixels[y * 4 + x] == nullptr) continue;
      F value = result[y] + bias;
      if (residuals != nullptr) value += load(residuals[y * 4 + x] + column, lanes);
      value = clamp(value, low, high);
      float* place = pixels[y * 4 + x] + column;
      store(gate != nullptr ? gated(value, *gate, place, lanes) : value, place, lanes);
    }
  }
}

void transform_outputs(const float* from, int64_t stride, const TileOutputs& to) {
  const auto [pixels, residuals, first, columns, finish] = to;
  const F low = splat(finish.low), high = splat(finish.high);
  const Twin* gate = finish.twin.kind == Twin::Kind::gate ? &finish.twin : nullptr;
  for (int64_t c = 0; c < columns; c += kLanes) {
    const F bias = finish.bias != nullptr ? load(finish.bias + first + c) : hn::Zero(kF);
    if (c + kLanes <= columns) {
      output_vector(from + c, stride, pixels, residuals, first + c, kLanes, bias, low, high, gate);
    } else {
      output_vector(from + c, stride, pixels, residuals, first + c, columns - c, bias, low, high,
                    gate);
    }
  }
}

// The bits of magnitudes have their order.
void weigh_filters(PackedFloats from, int64_t channels, int64_t width, float* largest) {
  for (int64_t c = 0; c < channels; ++c) {
    I bits = hn::Set(kI, std::bit_cast<int32_t>(largest[c]));
    for (int64_t row = c * 9; row < (c + 1) * 9; ++row) {
      for (int64_t j = 0; j < width; j += kLanes)
        bits = hn::Max(bits, hn::BitCast(kI, hn::Abs(load_packed(from.after(row * width + j, j)))));
    }
    largest[c] = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kI, bits)));
  }
}

void weigh_run(const float* from, int64_t stride, int64_t count, bool each, float* largest) {
  const auto bits_of = [](F x) HWY_ATTR { return hn::BitCast(kI, hn::Abs(x)); };
  const int64_t most = stride == 1 ? kLanes : 1;
  I all = bits_of(splat(*largest));
  for (int64_t i = 0; i < count; i += most) {
    const int64_t lanes = std::min(most, count - i);
    const I bits = bits_of(load(from + i * stride, lanes));
    if (each) {
      store(hn::BitCast(kF, hn::Max(bits, bits_of(load(largest + i, lanes)))), largest + i, lanes);
    } else {
      all = hn::Max(all, bits);
    }
  }
  if (!each) *largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kI, all)));
}

void measure_pixels(const WinogradTile& tile, float* energies) {
  for (const float* pixel : tile.pixels) {
    F energy = hn::Zero(kF), any = energy;
    for (int64_t c = 0; c < tile.channels; c += kLanes) {
      const F x = load(pixel + c, tile.channels - c);
      energy = hn::MulAdd(x * x, load(tile.gains + c, tile.channels - c), energy);
      any = hn::Or(any, x);
    }
    const bool blank = hn::AllTrue(kF, any == hn::Zero(kF));
    *energies++ = sum_of(energy) + (blank ? 0 : std::numeric_limits<float>::min());
  }
}

// Two lines of outputs, from output `top` on, and one vector of columns.
HWY_INLINE void direct_vector(const WinogradTile& tile, PackedFloats filters, int64_t channels,
                              int64_t width, const TileOutputs& to, int top, int64_t column,
                              int64_t lanes) {
  F totals[8];
  for (F& total : totals)
    total = to.finish.bias != nullptr ? load(to.finish.bias + column) : hn::Zero(kF);
  for (int tap = 0; tap < 9 && channels > 0; ++tap) {
    const float* const* pixels = tile.pixels + (top / 4 + tap / 3) * 6 + tap % 3;
    F sums[8];
    RABBET_UNROLL
    for (F& sum : sums) sum = hn::Zero(kF);
    for (int64_t c = 0; c < channels; ++c) {
      const F filter = load_packed(filters.after((c * 9 + tap) * width, 0));
      RABBET_UNROLL
      for (int i = 0; i < 8; ++i)
        sums[i] = hn::MulAdd(splat(pixels[i / 4 * 6 + i % 4][c]), filter, sums[i]);
    }
    RABBET_UNROLL
    for (int i = 0; i < 8; ++i) totals[i] += sums[i];
  }
  for (int i = 0; i < 8; ++i) {
    if (to.pixels[top + i] == nullptr) continue;
    if (to.residuals != nullptr) totals[i] += load(to.residuals[top + i] + column, lanes);
    const F value = clamp(totals[i], splat(to.finish.low), splat(to.finish.high));
    float* place = to.pixels[top + i] + column;
    const Twin& twin = to.finish.twin;
    store(twin.kind == Twin::Kind::gate ? gated(value, twin, place, lanes) : value, place, lanes);
  }
}

void sum_directly(const WinogradTile& tile, PackedFloats filters, int64_t channels, int64_t width,
                  const TileOutputs& to) {
  for (int64_t c = 0; c < to.columns; c += kLanes) {
    for (int top = 0; top < 4 * tile.height; top += 8)
      direct_vector(tile, filters.after(c, c), channels, width, to, top, to.first + c,
                    to.columns - c);
  }
}

// Four pixels of dy, as a polynomial at the points.
HWY_INLINE void transform_gradient(const F* g, F* r) {
  r[0] = g[0];
  r[5] = g[3];
  at_points(hn::MulAdd(splat(0.5F), g[2], g[0]), hn::MulAdd(splat(0.5F), g[3], g[1]),
            hn::MulAdd(splat(2), g[2], g[0]), hn::MulAdd(splat(2), g[3], g[1]), r);
}

void transform_gradients(const float* const* pixels, int64_t tiles, int64_t first, int64_t columns,
                         float* to, int64_t stride) {
  for (; tiles > 0; --tiles, pixels += 16) {
    for (int64_t c = 0; c < columns; c += kLanes, to += kLanes) {
      F half[6][4], line[4], result[6];
      for (int x = 0; x < 4; ++x) {
        RABBET_UNROLL
        for (int y = 0; y < 4; ++y) line[y] = load(pixels[y * 4 + x] + first + c, columns - c);
        transform_gradient(line, result);
        RABBET_UNROLL
        for (int y = 0; y < 6; ++y) half[y][x] = result[y];
      }
      float* position = to;
      for (const auto& row : half) {
        transform_gradient(row, result);
        RABBET_UNROLL
        for (const F value : result) {
          store(value, position);
          step_pointer(position, stride);
        }
      }
    }
  }
}

// The first three of `transform_output`, where the last takes the point at infinity.
HWY_INLINE void transform_taps(const F* m, F* taps) {
  transform_output(m, taps);
  taps[2] += m[5];
}

void transform_filter_gradients(const TapSums& all) {
  const TapSums s = all;
  for (int64_t channel = 0; channel < s.channels; ++channel) {
    for (int64_t c = 0; c < s.width; c += kLanes) {
      const float* from = s.products + channel * s.width + c;
      F half[3][6], line[6], taps[4];
      for (int y = 0; y < 6; ++y) {
        RABBET_UNROLL
        for (F& value : line) {
          value = load(from);
          step_pointer(from, s.stride);
        }
        transform_taps(line, taps);
        RABBET_UNROLL
        for (int x = 0; x < 3; ++x) half[x][y] = taps[x];
      }
      for (int x = 0; x < 3; ++x) {
        transform_taps(half[x], taps);
        RABBET_UNROLL
        for (int y = 0; y < 3; ++y) {
          float* to = s.sums + (y * 3 + x) * s.tap_stride + channel * s.pitch + c;
          store(s.adds ? load(to) + taps[y] : taps[y], to);
        }
      }
    }
  }
}

}  // namespace

const WinogradTransforms kWinogradTransforms{.input = transform_inputs,
                                             .widen = widen_filters,
                                             .filters = transform_filters,
                                             .output = transform_outputs,
                                             .arrange_few = arrange_few,
                                             .multiply_few = multiply_few,
                                             .weigh = weigh_filters,
                                             .weigh_run = weigh_run,
                                             .measure = measure_pixels,
                                             .direct = sum_directly,
                                             .gradients = transform_gradients,
                                             .filter_gradients = transform_filter_gradients};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
