#include "backend/cpu/simd/pairs.h"

#include <bit>
#include <cmath>

#include "backend/cpu/simd/stream.h"
#include "backend/cpu/simd/tile.h"

#if HWY_TARGET == HWY_AVX3

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Two rows of b and two broadcasts of a leave room for the sums of so many rows.
constexpr int kPairedRows = 5;
// So many of a panel's vectors are paired, which keeps the adders no busier than the multipliers.
constexpr int paired_vectors(int64_t width) { return width == 1 ? 0 : (width + 1) / 2; }

// A piece of a panel stays in the first cache while all the tiles pass over it.
constexpr int64_t kPairedPiece = 128;

// Mean squares between these have units that neither overflow nor underflow in a product.
constexpr float kLeastSquare = 1e-30F, kMostSquare = 1e30F;
// A row whose mean square lies between these is near enough to the weights, and is not copied.
constexpr float kLeastNearSquare = 1.F / 16, kMostNearSquare = 2;
// Of a balanced weight. Where it is as good as zero, a huge value must not reach its column.
constexpr float kNegligible = 1e-6F;
// The error grows as the root of a row's energy over its energy times the gains.
constexpr float kLeastRowGain = 1.F / 32;
// Over its energy, a row's or column's sum of pairs is at most 1/2. Near that its elements are
// mostly a common offset, which the other factor may cancel while the rounding stays.
constexpr float kMostPairs = 0.45F;
// Below this mean gain, many rows would be summed plainly.
constexpr float kLeastMeanGain = 0.5F;

// A float's bits, with half its exponent: about its root. And those of that unit's reciprocal.
constexpr int32_t kRootBias = 64, kReciprocalBits = 254 << 23;
HWY_INLINE float unit_of(float square) {
  return std::bit_cast<float>(((std::bit_cast<int32_t>(square) >> 24) + kRootBias) << 23);
}
HWY_INLINE float over(float unit) {
  return std::bit_cast<float>(kReciprocalBits - std::bit_cast<int32_t>(unit));
}

HWY_INLINE int64_t pieces_of(int64_t depth) { return (depth + kPairedPiece - 1) / kPairedPiece; }

HWY_INLINE float lane_sum(F v) { return hn::GetLane(hn::SumOfLanes(kF, v)); }

// Calls visit(first weight, floats from row to row, column) for each paired vector of columns.
template <class Visit>
HWY_INLINE void for_each_paired(float* panels, int64_t depth, int64_t columns, const Visit& visit) {
  for (int64_t column = 0; column < columns; column += kPanel) {
    const int64_t width = (std::min(kPanel, columns - column) + kLanes - 1) / kLanes;
    for (int64_t j = 0; j < paired_vectors(width); ++j)
      visit(panels + column * depth + j * kLanes, width * kLanes, column + j * kLanes);
  }
}

// One vector of columns. Gives how many of them have weights of any size, or NaN if one is unfit.
HWY_INLINE float balance_vector(float* b, int64_t pitch, int64_t depth, float* units, float* pairs,
                                float* gains) {
  F energy[2] = {hn::Zero(kF), hn::Zero(kF)}, bits = hn::Zero(kF);
  for (int64_t k = 0; k < depth; k += 2) {
    RABBET_UNROLL
    for (int i = 0; i < 2; ++i) {
      const F weight = load(b + (k + i) * pitch);
      energy[i] = hn::MulAdd(weight, weight, energy[i]);
      bits = hn::Or(bits, weight);
    }
  }
  const F square = (energy[0] + energy[1]) / splat(static_cast<float>(depth));
  if (!hn::AllTrue(kF, square < splat(kMostSquare))) return NAN;
  float factors[kLanes];
  store(hn::Max(square, splat(kLeastSquare)), units);
  for (int64_t j = 0; j < kLanes; ++j) factors[j] = over(units[j] = unit_of(units[j]));
  store(hn::IfThenZeroElse(bits == hn::Zero(kF), load(units)), units);

  const auto alive = square >= splat(kLeastSquare);
  const F factor = load(factors), least = hn::IfThenElseZero(alive, splat(kNegligible));
  F total = hn::Zero(kF);
  for (int64_t first = 0; first < depth; first += kDepthPiece) {
    F piece = hn::Zero(kF);
    for (int64_t k = first; k < std::min(depth, first + kDepthPiece); k += 2) {
      F weights[2];
      RABBET_UNROLL
      for (int i = 0; i < 2; ++i) {
        const F weight = weights[i] = load(b + (k + i) * pitch) * factor;
        store(weight, b + (k + i) * pitch);
        float* gain = gains + (k + i) * kLanes;
        store(hn::IfThenElse(hn::Abs(weight) < least, splat(-kInfinity),
                             hn::MulAdd(weight, weight, load(gain))),
              gain);
      }
      piece = hn::MulAdd(weights[0], weights[1], piece);
    }
    total += piece;
  }
  store(total, pairs);
  const F most = square * factor * factor * splat(kMostPairs * static_cast<float>(depth));
  if (!hn::AllFalse(kF, hn::And(alive, hn::Abs(total) > most))) return NAN;
  return static_cast<float>(hn::CountTrue(kF, alive));
}

bool balance_columns(float* panels, int64_t depth, int64_t columns, Balance to, float* room) {
  const int64_t padded = (columns + kLanes - 1) / kLanes * kLanes;
  std::fill_n(to.units, padded, 1.F);
  float alive = 0, total = 0;
  for_each_paired(
      panels, depth, columns, [&](float* b, int64_t pitch, int64_t column) RABBET_INLINE_LAMBDA {
        alive += balance_vector(b, pitch, depth, to.units + column, to.pairs + column, room);
      });
  for (int64_t k = 0; k < depth; ++k)
    total += to.gains[k] = std::max(lane_sum(load(room + k * kLanes)), 0.F) / alive;
  if (total >= kLeastMeanGain * static_cast<float>(depth)) return true;
  for_each_paired(panels, depth, columns,
                  [&](float* b, int64_t pitch, int64_t column) RABBET_INLINE_LAMBDA {
                    for (int64_t k = 0; k < depth; ++k, b += pitch)
                      store(load(b) * load(to.units + column), b);
                  });
  std::fill_n(to.units, padded, 1.F);
  return false;
}

// Calls visit(vector, k, lanes) along a row.
template <class Visit>
HWY_INLINE void along_row(const RowsToBalance& r, int64_t row, const Visit& visit) {
  const int64_t depth = r.depth, run = r.run;
  for (int64_t k = 0; k < depth; k += run) {
    const float* from = r.from[row] + (r.offsets != nullptr ? r.offsets[k] : 0);
    int64_t i = 0;
    _Pragma("GCC unroll 2") for (; i + kLanes <= run; i += kLanes) {
      visit(load(from + i), k + i, kLanes);
    }
    if (i < run) visit(load_first(kF, from + i, run - i), k + i, run - i);
  }
}

// The sums of three vectors' lanes, as the first of four.
HWY_INLINE void sum_lanes(F x, F y, F z, float (&sums)[4]) {
  const F xy = hn::InterleaveLower(kF, x, y) + hn::InterleaveUpper(kF, x, y);
  const F zz = z + hn::Shuffle1032(z);
  constexpr hn::Repartition<double, decltype(kF)> kTwos;
  const auto twos = [&](F v) RABBET_INLINE_LAMBDA { return hn::BitCast(kTwos, v); };
  const F all = hn::BitCast(kF, hn::InterleaveLower(kTwos, twos(xy), twos(zz))) +
                hn::BitCast(kF, hn::InterleaveUpper(kTwos, twos(xy), twos(hn::Shuffle2301(zz))));
  constexpr hn::FixedTag<float, 8> kEight;
  constexpr hn::FixedTag<float, 4> kFour;
  const auto eight = hn::LowerHalf(kEight, all) + hn::UpperHalf(kEight, all);
  hn::StoreU(hn::LowerHalf(kFour, eight) + hn::UpperHalf(kFour, eight), kFour, sums);
}

int64_t balance_rows(const RowsToBalance& shared, RowBalance* found) {
  const RowsToBalance r = shared;
  const float share = 1 / static_cast<float>(r.depth);
  // The lanes hold each pair twice.
  const float pairs_share = -0.5F / static_cast<float>(pieces_of(r.depth));
  int64_t plain = 0;
  // A few rows are measured before any is scaled, so that none waits for its sums.
  for (int64_t first = 0; first < r.rows; first += kPairedRows) {
    const int64_t end = std::min(r.rows, first + kPairedRows);
    for (int64_t row = first; row < end; ++row) {
      F energy = hn::Zero(kF), gained = energy, pairs = energy;
      along_row(r, row, [&](F x, int64_t k, int64_t) RABBET_INLINE_LAMBDA {
        const F square = x * x;
        energy += square;
        gained += square * load(r.gains + k);
        pairs += x * hn::Shuffle2301(x);
      });
      float sums[4];
      sum_lanes(energy, gained, pairs, sums);
      const float square = sums[0] * share;
      const float unit =
          square > kLeastNearSquare && square < kMostNearSquare ? 1 : unit_of(square);
      const bool suits = square > kLeastSquare && square < kMostSquare &&
                         sums[1] > kLeastRowGain * sums[0] &&
                         std::abs(sums[2]) < 2 * kMostPairs * sums[0];
      found[row] =
          suits ? RowBalance{unit, sums[2] * over(unit) * over(unit) * pairs_share} : RowBalance{};
      plain += suits ? 0 : 1;
    }
    for (int64_t row = first; row < end; ++row) {
      const float unit = found[row].unit == 0 ? 1 : found[row].unit;
      if (unit == 1 && r.offsets == nullptr) {
        r.to[row] = const_cast<float*>(r.from[row]);
        continue;
      }
      const F factor = splat(over(unit));
      float* to = r.to[row];
      along_row(r, row, [&](F x, int64_t k, int64_t lanes) RABBET_INLINE_LAMBDA {
        store(x * factor, to + k, lanes);
      });
    }
  }
  return plain;
}

// What the tiles of one piece of a panel have in common.
struct PairedPiece {
  const float* const* a;
  const RowBalance* rows;
  const float *units, *pairs, *bias;
  float* earlier;
  PanelResults results;
  bool is_plain, fetches_results;
  const float* b = nullptr;
  int64_t first = 0, end = 0;
  bool is_last = false;
  int64_t stream_ahead;  // For a single row, which waits for memory.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

// x + y, after the instructions before it: GCC would start all of a step's, and spill.
HWY_INLINE F sum_in_turn(F x, F y) {
  F sum;
  asm volatile("vaddps %2, %1, %0" : "=v"(sum.raw) : "v"(x.raw), "v"(y.raw));
  return sum;
}

HWY_INLINE void add_to(F& sum, F x, F y) {
  F held = sum;  // GCC keeps an array in memory if assembly writes to it.
  add_product(held, x, y);
  sum = held;
}

template <int kRows, int kWidth>
HWY_INLINE void add_pairs(F (&sums)[kRows][kWidth], const float* const (&a)[kRows],
                          PairedPiece& p) {
  constexpr int kPaired = paired_vectors(kWidth);
  const float* b = p.b;
  const char* ahead = p.ahead;
  const int64_t ahead_step = p.ahead_step, stream_ahead = p.stream_ahead;
  for (int64_t k = p.first, end = p.end; k < end; k += 2, b += 2 * kWidth * kLanes) {
    if (kRows > 1) {
      __builtin_prefetch(ahead, 0, 2);
      ahead += ahead_step;
    } else {
      RABBET_UNROLL
      for (int64_t i = 0; i < 2 * kWidth * kLanes * 4; i += kLineBytes)
        __builtin_prefetch(reinterpret_cast<const char*>(b) + stream_ahead + i);
    }
    F b0[kWidth], b1[kWidth];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) b0[j] = load(b + j * kLanes);
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) b1[j] = load(b + (kWidth + j) * kLanes);
    RABBET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const F a0 = splat(a[i][k]), a1 = splat(a[i][k + 1]);
      RABBET_UNROLL
      for (int j = kWidth - 1; j >= kPaired; --j) {
        add_to(sums[i][j], a0, b0[j]);
        add_to(sums[i][j], a1, b1[j]);
      }
      RABBET_UNROLL
      for (int j = 0; j < kPaired; ++j)
        add_to(sums[i][j], sum_in_turn(a0, b1[j]), sum_in_turn(a1, b0[j]));
    }
  }
  p.ahead = ahead;
}

// With the weights as they were.
template <int kRows, int kWidth>
HWY_INLINE void add_plainly(F (&sums)[kRows][kWidth], const float* const (&a)[kRows],
                            const PairedPiece& p) {
  const float* b = p.b;
  for (int64_t k = p.first; k < p.end; ++k, b += kWidth * kLanes) {
    F row[kWidth];
    RABBET_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      row[j] = load(b + j * kLanes);
      if (j < paired_vectors(kWidth)) row[j] *= load(p.units + j * kLanes);
    }
    for_each_sum(sums, [&](F& sum, int i, int j)
                           RABBET_INLINE_LAMBDA { add_to(sum, splat(a[i][k]), row[j]); });
  }
}

template <int kRows, int kWidth>
HWY_NOINLINE void paired_tile(PairedPiece& p, int64_t row) {
  if (kRows > 1 && p.fetches_results) p.results.fetch<kRows>(row);
  const float* a[kRows];
  RABBET_UNROLL
  for (int i = 0; i < kRows; ++i) a[i] = p.a[row + i];
  F sums[kRows][kWidth];
  for_each_sum(sums, [&](F& sum, int i, int j) RABBET_INLINE_LAMBDA {
    sum = j < paired_vectors(kWidth) ? splat(p.rows[row + i].start) : hn::Zero(kF);
  });
  if (HWY_UNLIKELY(p.is_plain)) {
    add_plainly(sums, a, p);
  } else {
    add_pairs(sums, a, p);
  }
  asm volatile("" ::: "memory");  // Keeps what follows out of the registers until here.
  float* earlier = p.earlier + row * kWidth * kLanes;
  if (p.first > 0) add_earlier(sums, earlier);
  if (!p.is_last) return keep_earlier(sums, earlier);
  if (HWY_UNLIKELY(p.is_plain)) {
    for_each_sum(
        sums, [&](F& sum, int, int j) RABBET_INLINE_LAMBDA { sum += load(p.bias + j * kLanes); });
  } else {
    for_each_sum(sums, [&](F& sum, int i, int j) RABBET_INLINE_LAMBDA {
      F unit = splat(p.rows[row + i].unit);
      if (j < paired_vectors(kWidth)) {
        sum -= load(p.pairs + j * kLanes);
        unit *= load(p.units + j * kLanes);
      }
      sum = hn::MulAdd(sum, unit, load(p.bias + j * kLanes));
    });
  }
  p.results.finish(sums, row);
}

template <int... kShape>
auto paired_tile_among(int64_t rows, int64_t width, std::integer_sequence<int, kShape...>) {
  static constexpr void (*kAll[])(
      PairedPiece&, int64_t) = {paired_tile<kShape / kVectors + 1, kShape % kVectors + 1>...};
  return kAll[(rows - 1) * kVectors + width - 1];
}

void multiply_pairs(const FloatProduct& p, const PairedProduct& paired) {
  const TileHeights heights(p.rows, kPairedRows);
  const int64_t pieces = pieces_of(p.depth);
  const int64_t each = pieces > 1 ? (p.depth / 2 + pieces - 1) / pieces * 2 : p.depth;
  const int64_t ahead_step = p.ahead != nullptr
                                 ? heights.ahead_step(ahead_for_each_panel(p), p.depth)
                                 : heights.ahead_step(each * kPanel * 4, each);
  const auto* ahead = static_cast<const char*>(p.ahead);
  for (int64_t column = 0; column < p.columns; column += kPanel) {
    const int64_t width = (std::min(kPanel, p.columns - column) + kLanes - 1) / kLanes;
    PairedPiece piece{.a = p.a,
                      .rows = paired.rows,
                      .units = paired.units + column,
                      .pairs = paired.pairs + column,
                      .bias = bias_or_zeros(p, column),
                      .earlier = paired.earlier,
                      .results = {p, column, width},
                      .is_plain = paired.rows->unit == 0,
                      .stream_ahead = p.rows == 1 ? stream_ahead_bytes() : 0,
                      .ahead_step = ahead_step};
    for (; piece.first < p.depth; piece.first = piece.end) {
      piece.end = std::min(p.depth, piece.first + each);
      piece.is_last = piece.end == p.depth;
      piece.fetches_results = piece.is_last && p.depth >= kLeastPrefetchDepth;
      piece.b = p.b.as<float>() + column * p.depth + piece.first * width * kLanes;
      const float* next = piece.b + (piece.end - piece.first) * width * kLanes;
      piece.ahead = p.ahead != nullptr ? ahead : reinterpret_cast<const char*>(next);
      heights.for_each(piece, 0, [&](int64_t rows) {
        return paired_tile_among(rows, width,
                                 std::make_integer_sequence<int, kPairedRows * kVectors>());
      });
      ahead = piece.ahead;
    }
  }
}

}  // namespace

const Pairs kPairs{
    .balance_columns = balance_columns, .balance_rows = balance_rows, .multiply = multiply_pairs};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();

#endif
