#include "backend/cpu/simd/planes.h"

#include <array>
#include <utility>

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Each filter of a tile takes so many registers for its sums, and one for its weight.
constexpr int kPlaneVectors = 4;
constexpr int kPlaneFilters = (kRegisters - 1) / (kPlaneVectors + 1);
static_assert(kPlaneTile % (kPlaneVectors * kLanes) == 0);
static_assert(kDepthPiece * 255 * 255 < 1 << 24, "A piece of a sum of bytes is exact as a float");

template <int kFilters>
void weigh_filters(const Weighing& job, const Weighing::Filter* filters) {
  const float* weights[kFilters];
  RABBET_UNROLL
  for (int f = 0; f < kFilters; ++f) weights[f] = job.w + filters[f].weights;
  const Weighing::Tap* const end = job.taps.data() + job.taps.size();
  for (int64_t i = 0; i < job.count; i += kPlaneVectors * kLanes) {
    const float* x = job.x + i;
    const Weighing::Tap* tap = job.taps.data();
    do {
      const bool first = tap == job.taps.data();
      F sums[kFilters][kPlaneVectors];
      RABBET_UNROLL
      for (int j = 0; j < kFilters * kPlaneVectors; ++j)
        sums[j / kPlaneVectors][j % kPlaneVectors] = hn::Zero(kF);
      for (const Weighing::Tap* last = tap + std::min(kDepthPiece, end - tap); tap != last; ++tap) {
        F factors[kFilters];
        RABBET_UNROLL
        for (int f = 0; f < kFilters; ++f) factors[f] = splat(weights[f][tap->weight]);
        const float* from = x + tap->input;
        RABBET_UNROLL
        for (int v = 0; v < kPlaneVectors; ++v) {
          const F value = load(from + v * kLanes);
          RABBET_UNROLL
          for (int f = 0; f < kFilters; ++f) add_product(sums[f][v], factors[f], value);
        }
      }
      const bool whole = job.whole;
      RABBET_UNROLL
      for (int f = 0; f < kFilters; ++f) {
        float* y = job.y + filters[f].plane + i;
        F starts[kPlaneVectors];
        RABBET_UNROLL
        for (int v = 0; v < kPlaneVectors; ++v) {
          starts[v] = !first                  ? load(y + v * kLanes)
                      : job.biases != nullptr ? splat(job.biases[filters[f].bias])
                                              : hn::Zero(kF);
        }
        RABBET_UNROLL
        for (int v = 0; v < kPlaneVectors; ++v) {
          store(whole ? hn::BitCast(kF, nearest(sums[f][v]) + hn::BitCast(kI, starts[v]))
                      : sums[f][v] + starts[v],
                y + v * kLanes);
        }
      }
    } while (tap != end);
  }
}

template <int... kLess>
constexpr auto weighers(std::integer_sequence<int, kLess...>) {
  return std::array{weigh_filters<kLess + 1>...};
}

void weigh_planes(const Weighing& job) {
  static constexpr auto kByFilters = weighers(std::make_integer_sequence<int, kPlaneFilters>());
  for (auto rest = job.filters; !rest.empty();) {
    const size_t some = rest.size() / ((rest.size() + kPlaneFilters - 1) / kPlaneFilters);
    kByFilters[some - 1](job, rest.data());
    rest = rest.subspan(some);
  }
}

template <bool kMax>
void fold_plane(float* y, const float* x, std::span<const int32_t> offsets, int64_t count) {
  for (int64_t i = 0; i < count; i += kPlaneVectors * kLanes) {
    F totals[kPlaneVectors];
    RABBET_UNROLL
    for (int v = 0; v < kPlaneVectors; ++v) totals[v] = load(x + offsets[0] + i + v * kLanes);
    for (const int32_t offset : offsets.subspan(1)) {
      RABBET_UNROLL
      for (int v = 0; v < kPlaneVectors; ++v) {
        const F value = load(x + offset + i + v * kLanes);
        totals[v] = kMax ? hn::IfThenElse(value == value, at_least(value, totals[v]), value)
                         : totals[v] + value;
      }
    }
    RABBET_UNROLL
    for (int v = 0; v < kPlaneVectors; ++v) store(totals[v], y + i + v * kLanes);
  }
}

void divide_plane(const Division& job) {
  const auto [plane, pitch, rows, width, by_row, by_column, rounds] = job;
  for (int64_t row = 0; row < rows; ++row) {
    float* y = plane + row * pitch;
    for (int64_t i = 0; i < width; i += kLanes) {
      const F divisor = hn::Max(splat(by_row[row]) * load(by_column + i), splat(1));
      F mean = load(y + i, width - i) / divisor;
      if (rounds) mean = hn::Trunc(mean + hn::CopySign(splat(0.5F), mean));
      store(mean, y + i, width - i);
    }
  }
}

// More than four ways are transposed in squares.
void unweave(float* planes, int64_t pitch, const float* woven, int64_t ways, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes, woven += kLanes * ways) {
    if (ways <= 4) {
      F a, b, c, d;
      if (ways == 2) {
        a = hn::ConcatEven(kF, load(woven + kLanes), load(woven));
        b = hn::ConcatOdd(kF, load(woven + kLanes), load(woven));
      } else if (ways == 3) {
        hn::LoadInterleaved3(kF, woven, a, b, c);
        store(c, planes + 2 * pitch + i);
      } else {
        hn::LoadInterleaved4(kF, woven, a, b, c, d);
        store(c, planes + 2 * pitch + i);
        store(d, planes + 3 * pitch + i);
      }
      store(a, planes + i);
      store(b, planes + pitch + i);
      continue;
    }
    for (int64_t way = 0; way < ways; way += kLanes) {
      F square[kLanes];
      RABBET_UNROLL
      for (int j = 0; j < kLanes; ++j) square[j] = load(woven + j * ways + way);
      transpose_square(square);
      RABBET_UNROLL
      for (int j = 0; j < kLanes; ++j) {
        if (way + j < ways) store(square[j], planes + (way + j) * pitch + i);
      }
    }
  }
}

// The last square goes first, since it spills into the next element's ways.
void weave(const float* planes, int64_t pitch, float* woven, int64_t ways, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes, woven += kLanes * ways) {
    const auto at = [&](int64_t way) { return planes + std::min(way, ways - 1) * pitch + i; };
    if (ways == 2) {
      hn::StoreInterleaved2(load(at(0)), load(at(1)), kF, woven);
    } else if (ways == 3) {
      hn::StoreInterleaved3(load(at(0)), load(at(1)), load(at(2)), kF, woven);
    } else if (ways == 4) {
      hn::StoreInterleaved4(load(at(0)), load(at(1)), load(at(2)), load(at(3)), kF, woven);
    } else {
      for (int64_t way = (ways - 1) / kLanes * kLanes; way >= 0; way -= kLanes) {
        F square[kLanes];
        RABBET_UNROLL
        for (int j = 0; j < kLanes; ++j) square[j] = load(at(way + j));
        transpose_square(square);
        RABBET_UNROLL
        for (int j = 0; j < kLanes; ++j) store(square[j], woven + j * ways + way);
      }
    }
  }
}

template <class T>
void widen_rows(Block to, Block from, int64_t rows, int64_t width, int32_t zero) {
  constexpr hn::Rebind<T, decltype(kI)> kNarrow;
  const int64_t step = from.step / int64_t{sizeof(T)};
  for (int64_t row = 0; row < rows; ++row) {
    auto* y = row_of<float>(to, row);
    const T* x = row_of<T>(from, row);
    if (step != 1 || width < kLanes) {
      for (int64_t i = 0; i < width; ++i) y[i] = static_cast<float>(x[i * step] - zero);
      continue;
    }
    for (int64_t next = 0; next < width; next += kLanes) {
      const int64_t i = std::min(next, width - kLanes);
      const I codes = hn::PromoteTo(kI, hn::LoadU(kNarrow, x + i));
      store(hn::ConvertTo(kF, codes - hn::Set(kI, zero)), y + i);
    }
  }
}

void widen_to_plane(Block to, Block from, int64_t rows, int64_t width, DType dtype, int32_t zero) {
  (dtype == DType::u8   ? widen_rows<uint8_t>
   : dtype == DType::i8 ? widen_rows<int8_t>
                        : widen_rows<int16_t>)(to, from, rows, width, zero);
}

// Each lane keeps what it finds in the last vector of x that starts at or before its index.
template <class T>
HWY_INLINE I shuffled(const T* x, int32_t last_start, const int32_t* row, Shuffle::Span span) {
  const I indices = hn::LoadU(kI, row);
  I found = hn::Zero(kI);
  do {
    const int32_t start = std::min(span.first, last_start);
    const I near = indices - hn::Set(kI, start);
    I some;
    if constexpr (sizeof(T) == 1) {
      some = hn::PromoteTo(kI, hn::LoadU(hn::Rebind<T, decltype(kI)>(), x + start));
    } else {
      some = hn::BitCast(kI, load(x + start));
    }
    some = hn::TableLookupLanes(some, hn::IndicesFromVec(kI, near & hn::Set(kI, kLanes - 1)));
    found = hn::IfThenElse(near < hn::Zero(kI), found, some);
    span.first += kLanes;
  } while (span.first <= span.last);
  return found;
}

void shuffle_line(const Shuffle& shuffle, const std::byte* x, std::byte* y) {
  const auto [indices, weights, spans, taps, unit, count, start, length] = shuffle;
  const auto last_start = static_cast<int32_t>(std::max<int64_t>(length - kLanes, 0));
  const auto* floats = reinterpret_cast<const float*>(x);
  for (int64_t i = 0, row = 0; i < count; i += kLanes) {
    if (unit == 1) {
      constexpr hn::Rebind<uint8_t, decltype(kI)> kNarrow;
      const auto bytes = hn::DemoteTo(kNarrow, shuffled(reinterpret_cast<const uint8_t*>(x),
                                                        last_start, indices + i, spans[row++]));
      auto* to = reinterpret_cast<uint8_t*>(y) + i;
      i + kLanes <= count ? hn::StoreU(bytes, kNarrow, to)
                          : store_first(bytes, kNarrow, to, count - i);
      continue;
    }
    F sum = hn::Zero(kF);
    for (int64_t t = 0; t < taps; ++t, ++row) {
      const F value =
          hn::BitCast(kF, shuffled(floats, last_start, indices + row * kLanes, spans[row]));
      sum = taps == 1 ? value : hn::MulAdd(value, load(weights + row * kLanes), sum);
    }
    store(sum, reinterpret_cast<float*>(y) + i, count - i);
  }
}

}  // namespace

const PlaneRoutines kPlaneRoutines{.lanes = kLanes,
                                   .weigh = weigh_planes,
                                   .max = fold_plane<true>,
                                   .sum = fold_plane<false>,
                                   .divide = divide_plane,
                                   .unweave = unweave,
                                   .weave = weave,
                                   .widen = widen_to_plane,
                                   .shuffle = shuffle_line};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
