#include "backend/cpu/simd/reductions.h"

#include <cmath>

#include "backend/cpu/simd/math.h"
#include "base/enum_table.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// Long sums are taken in blocks of so many terms a lane, which keeps their error small.
constexpr int64_t kTerms = 256;
// Columns are folded a few rows at a time, so that memory is read nearly in order. Tall ones take
// kTerms rows, or their totals would be long sums themselves.
constexpr int64_t kFewRows = 32, kTallColumn = 64 * kTerms;
// The vectors of columns whose folds are in flight at once.
constexpr int kStripVectors = 4;

template <Fold kFold>
HWY_INLINE F identity() {
  if constexpr (kFold == Fold::sum) return splat(0);
  if constexpr (kFold == Fold::product) return splat(1);
  return splat(kFold == Fold::max ? -kInfinity : kInfinity);
}

template <Fold kFold>
HWY_INLINE F fold(F total, F x) {
  if constexpr (kFold == Fold::sum) return total + x;
  if constexpr (kFold == Fold::product) return total * x;
  return hn::IfThenElse(hn::IsNaN(x), x,
                        kFold == Fold::max ? at_least(x, total) : at_most(x, total));
}

// Every lane gets the fold of all.
template <Fold kFold>
HWY_INLINE F across(F v) {
  if constexpr (kFold == Fold::sum) return hn::SumOfLanes(kF, v);
  if constexpr (kFold == Fold::product) {
    float lanes[kLanes];
    store(v, lanes);
    for (int i = 1; i < kLanes; ++i) lanes[0] *= lanes[i];
    return splat(lanes[0]);
  }
  if (!hn::AllFalse(kF, hn::IsNaN(v))) return splat(NAN);
  return kFold == Fold::max ? hn::MaxOfLanes(kF, v) : hn::MinOfLanes(kF, v);
}

// The terms that are folded. `at` is the element's position in its row.
struct Same {
  HWY_INLINE F operator()(F x, int64_t /*at*/, int64_t /*n*/) const { return x; }
};
struct Square {
  F shift;
  HWY_INLINE F operator()(F x, int64_t /*at*/, int64_t /*n*/) const {
    return (x - shift) * (x - shift);
  }
};
struct KeptExp {
  F shift;
  float* y;
  HWY_INLINE F operator()(F x, int64_t at, int64_t n) const {
    const F e = exp_of_negative(x - shift);
    store(e, y + at, n);
    return e;
  }
};

template <Fold kFold, class Function>
HWY_INLINE F fold_row(const float* x, int64_t n, Function term) {
  F total = identity<kFold>();
  int64_t i = 0;
  while (i + 2 * kLanes <= n) {
    F even = identity<kFold>();
    F odd = even;
    for (const int64_t end = std::min(n, i + 2 * kLanes * kTerms); i + 2 * kLanes <= end;
         i += 2 * kLanes) {
      even = fold<kFold>(even, term(load(x + i), i, kLanes));
      odd = fold<kFold>(odd, term(load(x + i + kLanes), i + kLanes, kLanes));
    }
    total = fold<kFold>(total, fold<kFold>(even, odd));
  }
  for (; i < n; i += kLanes) {
    const F next = fold<kFold>(total, term(load(x + i, n - i), i, n - i));
    total = hn::IfThenElse(hn::FirstN(kF, std::min(kLanes, n - i)), next, total);
  }
  return across<kFold>(total);
}

template <Fold kFold>
void fold_rows(Floats x, float* totals) {
  for (int64_t row = 0; row < x.rows; ++row) {
    const F found = fold_row<kFold>(x.data + row * x.pitch, x.columns, Same());
    totals[row] = hn::GetLane(fold<kFold>(splat(totals[row]), found));
  }
}

enum class Summand : uint8_t { same, square, exp };

// kVectors vectors of columns, of which the last has `n` lanes.
template <Fold kFold, Summand kSummand, int kVectors>
HWY_INLINE void fold_strip(const float* x, int64_t rows, int64_t pitch, int64_t n,
                           const float* shifts, float* totals) {
  F parts[kVectors];
  F shift[kVectors];
  RABBET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    parts[v] = identity<kFold>();
    shift[v] = kSummand == Summand::same ? splat(0) : load(shifts + v * kLanes, n);
  }
  for (int64_t row = 0; row < rows; ++row, x += pitch) {
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      F term = load(x + v * kLanes, n);
      if constexpr (kSummand == Summand::square) term = (term - shift[v]) * (term - shift[v]);
      if constexpr (kSummand == Summand::exp) term = exp_of_negative(term - shift[v]);
      parts[v] = fold<kFold>(parts[v], term);
    }
  }
  RABBET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    store(fold<kFold>(load(totals + v * kLanes, n), parts[v]), totals + v * kLanes, n);
  }
}

template <Fold kFold, Summand kSummand = Summand::same>
void fold_columns(Floats x, float* totals, const float* shifts) {
  const int64_t height = x.rows > kTallColumn ? kTerms : kFewRows;
  for (int64_t row = 0; row < x.rows; row += height) {
    const int64_t rows = std::min(height, x.rows - row);
    const float* from = x.data + row * x.pitch;
    int64_t c = 0;
    for (; c + kStripVectors * kLanes <= x.columns; c += kStripVectors * kLanes) {
      fold_strip<kFold, kSummand, kStripVectors>(from + c, rows, x.pitch, kLanes, shifts + c,
                                                 totals + c);
    }
    for (; c < x.columns; c += kLanes) {
      fold_strip<kFold, kSummand, 1>(from + c, rows, x.pitch, x.columns - c, shifts + c,
                                     totals + c);
    }
  }
}

struct FoldRoutines {
  Fold fold;
  void (*rows)(Floats, float*);
  void (*columns)(Floats, float*, const float*);
};
template <Fold kFold>
constexpr FoldRoutines kRoutinesOf{kFold, fold_rows<kFold>, fold_columns<kFold>};
constexpr auto kFoldRoutines =
    enum_table<kFoldCount>(&FoldRoutines::fold, {kRoutinesOf<Fold::sum>, kRoutinesOf<Fold::product>,
                                                 kRoutinesOf<Fold::max>, kRoutinesOf<Fold::min>});

void fold_any_rows(Fold fold, Floats x, float* totals) {
  kFoldRoutines[static_cast<size_t>(fold)].rows(x, totals);
}

void fold_any_columns(Fold fold, Floats x, float* totals) {
  kFoldRoutines[static_cast<size_t>(fold)].columns(x, totals, totals);
}

// Integers in the order of the floats, NaN last; or in the opposite order.
HWY_INLINE I rank_of(F x, bool largest) {
  const I bits = hn::BitCast(kI, hn::IfThenElse(hn::IsNaN(x), splat(NAN), x + splat(0)));
  const I rank = hn::Xor(bits, hn::And(hn::ShiftRight<31>(bits), hn::Set(kI, INT32_MAX)));
  return hn::Xor(rank, hn::Set(kI, largest ? 0 : -1));
}

// Each lane's best so far. No float has the rank that it starts from.
struct Leader {
  I rank, position;

  HWY_INLINE void offer(I new_rank, I new_position, bool last) {
    const auto wins = last ? hn::Not(rank > new_rank) : new_rank > rank;
    position = hn::IfThenElse(wins, new_position, position);
    rank = hn::Max(rank, new_rank);
  }
};

void find_in_rows(bool largest, bool last, Floats x, int64_t* positions) {
  const I lowest = hn::Set(kI, INT32_MIN);
  for (int64_t row = 0; row < x.rows; ++row) {
    Leader leader{lowest, lowest};
    I at = hn::Iota(kI, 0);
    for (int64_t c = 0; c < x.columns; c += kLanes, at += hn::Set(kI, kLanes)) {
      const int64_t n = std::min(kLanes, x.columns - c);
      const I rank = rank_of(load(x.data + row * x.pitch + c, n), largest);
      leader.offer(hn::IfThenElse(hn::FirstN(kI, n), rank, lowest), at, last);
    }
    const auto best = leader.rank == hn::MaxOfLanes(kI, leader.rank);
    const I signed_position = last ? leader.position : hn::Neg(leader.position);
    positions[row] =
        std::abs(hn::GetLane(hn::MaxOfLanes(kI, hn::IfThenElse(best, signed_position, lowest))));
  }
}

void find_in_columns(bool largest, bool last, Floats x, int64_t* positions) {
  for (int64_t c = 0; c < x.columns; c += kLanes) {
    const int64_t n = std::min(kLanes, x.columns - c);
    Leader leader{hn::Set(kI, INT32_MIN), hn::Zero(kI)};
    for (int32_t row = 0; row < x.rows; ++row) {
      leader.offer(rank_of(load(x.data + row * x.pitch + c, n), largest), hn::Set(kI, row), last);
    }
    int32_t lanes[kLanes];
    hn::StoreU(leader.position, kI, lanes);
    std::copy_n(lanes, n, positions + c);
  }
}

HWY_INLINE bool is_softmax(Normal normal) {
  return normal == Normal::softmax || normal == Normal::log_softmax;
}

// From the sum of exponentials or of squares; for log_softmax, what is subtracted.
HWY_INLINE F scale_of(Normal normal, F total, int64_t terms, float epsilon) {
  if (normal == Normal::log_softmax) return log(total);
  if (normal == Normal::softmax) return splat(1) / total;
  return splat(1) / hn::Sqrt(total / splat(static_cast<float>(terms)) + splat(epsilon));
}

void normalize_rows(Normal normal, float epsilon, Floats x, float* y) {
  const int64_t n = x.columns;
  for (int64_t row = 0; row < x.rows; ++row, y += n) {
    const float* from = x.data + row * x.pitch;
    F shift = splat(0);
    F total = shift;
    if (is_softmax(normal)) {
      shift = fold_row<Fold::max>(from, n, Same());
      total = fold_row<Fold::sum>(from, n, KeptExp{shift, y});
    } else {
      if (normal == Normal::layer) {
        shift = fold_row<Fold::sum>(from, n, Same()) / splat(static_cast<float>(n));
      }
      total = fold_row<Fold::sum>(from, n, Square{shift});
    }
    F scale = scale_of(normal, total, n, epsilon);
    F offset = splat(-0.F);
    if (normal == Normal::softmax) {
      from = y;
      shift = splat(0);
    } else if (normal == Normal::log_softmax) {
      offset = hn::Neg(scale);
      scale = splat(1);
    }
    int64_t i = 0;
    for (; i + kLanes <= n; i += kLanes) {
      store(hn::MulAdd(load(from + i) - shift, scale, offset), y + i);
    }
    if (i < n) store(hn::MulAdd(load(from + i, n - i) - shift, scale, offset), y + i, n - i);
  }
}

void divide_totals(float* totals, int64_t n, int64_t terms) {
  for (int64_t c = 0; c < n; c += kLanes)
    store(load(totals + c, n - c) / splat(static_cast<float>(terms)), totals + c, n - c);
}

void spread_of_columns(Normal normal, Floats x, const float* shifts, float* totals) {
  if (is_softmax(normal)) return fold_columns<Fold::sum, Summand::exp>(x, totals, shifts);
  fold_columns<Fold::sum, Summand::square>(x, totals, shifts);
}

void scales_of(Normal normal, float epsilon, int64_t terms, float* totals, int64_t n) {
  for (int64_t c = 0; c < n; c += kLanes)
    store(scale_of(normal, load(totals + c, n - c), terms, epsilon), totals + c, n - c);
}

void normalize_columns(Normal normal, Floats x, const float* shifts, const float* scales,
                       float* y) {
  for (int64_t row = 0; row < x.rows; ++row, y += x.columns) {
    for (int64_t c = 0; c < x.columns; c += kLanes) {
      const int64_t n = x.columns - c;
      const F scale = load(scales + c, n);
      F v = load(x.data + row * x.pitch + c, n) - load(shifts + c, n);
      if (normal == Normal::softmax) v = exp_of_negative(v);
      store(normal == Normal::log_softmax ? v - scale : v * scale, y + c, n);
    }
  }
}

}  // namespace

const Reductions kReductions{.fold_rows = fold_any_rows,
                             .fold_columns = fold_any_columns,
                             .find_in_rows = find_in_rows,
                             .find_in_columns = find_in_columns,
                             .normalize_rows = normalize_rows,
                             .divide = divide_totals,
                             .spread_of_columns = spread_of_columns,
                             .scales_of = scales_of,
                             .normalize_columns = normalize_columns};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
