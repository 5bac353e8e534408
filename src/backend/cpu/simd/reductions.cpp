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
  if constexpr (kFold == Fold::max || kFold == Fold::min) {
    // Their order is free, so only every fourth step need wait for the total.
    for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
      const auto two = [&](int64_t at) HWY_ATTR {
        return fold<kFold>(term(load(x + at), at, kLanes),
                           term(load(x + at + kLanes), at + kLanes, kLanes));
      };
      total = fold<kFold>(total, fold<kFold>(two(i), two(i + 2 * kLanes)));
    }
  }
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
  const auto lanes = [n](int v) { return v + 1 < kVectors ? kLanes : n; };
  RABBET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    parts[v] = identity<kFold>();
    shift[v] = kSummand == Summand::same ? splat(0) : load(shifts + v * kLanes, lanes(v));
  }
  for (int64_t row = 0; row < rows; ++row, x += pitch) {
    RABBET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      F term = load(x + v * kLanes, lanes(v));
      if constexpr (kSummand == Summand::square) term = (term - shift[v]) * (term - shift[v]);
      if constexpr (kSummand == Summand::exp) term = exp_of_negative(term - shift[v]);
      parts[v] = fold<kFold>(parts[v], term);
    }
  }
  RABBET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    store(fold<kFold>(load(totals + v * kLanes, lanes(v)), parts[v]), totals + v * kLanes,
          lanes(v));
  }
}

template <Fold kFold, Summand kSummand = Summand::same>
void fold_columns(Floats x, float* totals, const float* shifts) {
  const int64_t height = x.rows > kTallColumn ? kTerms : kFewRows;
  for (int64_t row = 0; row < x.rows; row += height) {
    const int64_t rows = std::min(height, x.rows - row);
    const float* from = x.data + row * x.pitch;
    int64_t c = 0;
    for (; c + (kStripVectors - 1) * kLanes < x.columns; c += kStripVectors * kLanes) {
      fold_strip<kFold, kSummand, kStripVectors>(from + c, rows, x.pitch,
                                                 x.columns - c - (kStripVectors - 1) * kLanes,
                                                 shifts + c, totals + c);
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

// Each lane's best so far. T is the integer of the numbers' size.
template <class T>
struct Leader {
  static constexpr hn::ScalableTag<T> kAll{};
  static constexpr int64_t kEach = hn::MaxLanes(kAll);
  using V = hn::Vec<decltype(kAll)>;

  // Integers in the order of n numbers, NaN last; or in the opposite order.
  static HWY_INLINE V ranks_of(const T* x, int64_t n, Search search) {
    V bits = n >= kEach ? hn::LoadU(kAll, x) : load_first(kAll, x, n);
    if (search.real) {
      constexpr hn::RebindToFloat<decltype(kAll)> kReal;
      const V most = hn::Set(kAll, hwy::LimitsMax<T>()), sign = hn::BroadcastSignBit(bits);
      const auto is_nan = hn::RebindMask(kAll, hn::IsNaN(hn::BitCast(kReal, bits)));
      bits = hn::IfThenElse(is_nan, most, hn::Xor(hn::And(bits, most), sign) - sign);
    }
    return hn::Xor(bits, hn::Set(kAll, search.largest ? 0 : -1));
  }

  HWY_INLINE void offer(V new_rank, V new_position, bool last) {
    const auto wins = last ? hn::Not(rank > new_rank) : new_rank > rank;
    position = hn::IfThenElse(wins, new_position, position);
    rank = hn::Max(rank, new_rank);
  }

  V rank, position;
};

// The last vector overlaps the one before it, and lanes beyond a short row repeat its first number.
template <class T>
void find_in_rows_of(const Search search, const Numbers x, int64_t* positions) {
  using L = Leader<T>;
  const auto lanes = hn::Iota(L::kAll, 0);
  const auto used = hn::FirstN(L::kAll, std::min(L::kEach, x.columns));
  for (int64_t row = 0; row < x.rows; ++row) {
    const T* const line = static_cast<const T*>(x.data) + row * x.pitch;
    L leader{L::ranks_of(line, x.columns, search), hn::IfThenElseZero(used, lanes)};
    leader.rank = hn::IfThenElse(used, leader.rank, hn::Set(L::kAll, hn::GetLane(leader.rank)));
    for (int64_t next = L::kEach; next < x.columns; next += L::kEach) {
      const int64_t c = std::min(next, x.columns - L::kEach);
      leader.offer(L::ranks_of(line + c, L::kEach, search),
                   lanes + hn::Set(L::kAll, static_cast<T>(c)), search.last);
    }
    const auto best = leader.rank == hn::MaxOfLanes(L::kAll, leader.rank);
    const auto place = search.last ? leader.position : hn::Neg(leader.position);
    const auto nowhere = hn::Set(L::kAll, hwy::LimitsMin<T>());
    positions[row] =
        std::abs(hn::GetLane(hn::MaxOfLanes(L::kAll, hn::IfThenElse(best, place, nowhere))));
  }
}

template <class T>
void find_in_columns_of(const Search search, const Numbers x, int64_t* positions) {
  using L = Leader<T>;
  for (int64_t c = 0; c < x.columns; c += L::kEach) {
    const int64_t n = std::min(L::kEach, x.columns - c);
    const T* const top = static_cast<const T*>(x.data) + c;
    L leader{L::ranks_of(top, n, search), hn::Zero(L::kAll)};
    for (T row = 1; row < x.rows; ++row)
      leader.offer(L::ranks_of(top + row * x.pitch, n, search), hn::Set(L::kAll, row), search.last);
    T lanes[L::kEach];
    hn::StoreU(leader.position, L::kAll, lanes);
    for (int64_t i = 0; i < L::kEach && i < n; ++i) positions[c + i] = lanes[i];
  }
}

void find_in_rows(Search search, Numbers x, int64_t* positions) {
  (search.wide ? find_in_rows_of<int64_t> : find_in_rows_of<int32_t>)(search, x, positions);
}

void find_in_columns(Search search, Numbers x, int64_t* positions) {
  (search.wide ? find_in_columns_of<int64_t> : find_in_columns_of<int32_t>)(search, x, positions);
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
