#include "backend/cpu/simd/cells.h"

#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// A gru that resets h before the product takes two passes: `reset`, then `update`.
enum class Pass : uint8_t { rnn, lstm, gru, reset, update };

// Of a cell's `stored` gates, a pass takes `count` from `first` on.
struct Gates {
  int stored, first, count;
};
constexpr Gates kGatesOf[] = {{1, 0, 1}, {4, 0, 4}, {3, 0, 3}, {3, 0, 2}, {3, 2, 1}};
constexpr int kMostRows = kRegisters == 32 ? 4 : 2;

HWY_INLINE float* at(CellRows rows, int64_t row, int64_t unit) {
  return rows.data + row * rows.pitch + unit;
}

// From the products h r' of one row and one vector of units, to their next state.
template <Pass kPass>
HWY_INLINE void finish(const CellStep& s, int64_t row, int64_t unit, const F* products) {
  constexpr Gates kGates = kGatesOf[static_cast<int>(kPass)];
  const int64_t n = s.size - unit;
  F x[kGates.count];
  RABBET_UNROLL
  for (int g = 0; g < kGates.count; ++g) {
    x[g] = load(at(s.x, row, (kGates.first + g) * s.size + unit), n);
  }
  const F a = x[0] + products[0];
  const F h = load(at(s.h, row, unit), n);
  float* next_h = at(s.next_h, row, unit);
  if constexpr (kPass == Pass::rnn) {
    store(tanh(a), next_h, n);
  } else if constexpr (kPass == Pass::lstm) {
    const F c = hn::MulAdd(sigmoid(x[2] + products[2]), load(at(s.c, row, unit), n),
                           sigmoid(a) * tanh(x[3] + products[3]));
    store(c, at(s.next_c, row, unit), n);
    store(sigmoid(x[1] + products[1]) * tanh(c), next_h, n);
  } else if constexpr (kPass == Pass::gru) {
    const F fresh =
        tanh(hn::MulAdd(sigmoid(x[1] + products[1]), products[2] + load(s.bias + unit, n), x[2]));
    store(hn::MulAdd(sigmoid(a), h - fresh, fresh), next_h, n);
  } else if constexpr (kPass == Pass::reset) {
    store(sigmoid(a), at(s.c, row, unit), n);
    store(sigmoid(x[1] + products[1]) * h, at(s.next_c, row, unit), n);
  } else {
    const F fresh = tanh(a + load(s.bias + unit, n));
    store(hn::MulAdd(load(at(s.c, row, unit), n), h - fresh, fresh), next_h, n);
  }
}

template <Pass kPass, int kRows>
HWY_INLINE void tile(const CellStep& s, int64_t row, int64_t unit) {
  constexpr Gates kGates = kGatesOf[static_cast<int>(kPass)];
  const CellRows from = kPass == Pass::update ? s.next_c : s.h;
  const float* h = at(from, row, 0);
  const float* w = s.weights + unit * s.size * kGates.stored + kGates.first * kLanes;
  F sums[kRows][kGates.count];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kGates.count; ++i)
    sums[i / kGates.count][i % kGates.count] = splat(0);
  for (int64_t k = 0; k < s.size; ++k, w += kGates.stored * kLanes) {
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const F element = splat(h[r * from.pitch + k]);
      RABBET_UNROLL
      for (int g = 0; g < kGates.count; ++g) {
        sums[r][g] = hn::MulAdd(element, load(w + g * kLanes), sums[r][g]);
      }
    }
  }
  F products[kRows][kGates.count];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kGates.count; ++i) {
    products[i / kGates.count][i % kGates.count] = sums[i / kGates.count][i % kGates.count];
  }
  for (int r = 0; r < kRows; ++r) finish<kPass>(s, row + r, unit, products[r]);
}

template <Pass kPass>
void pass(const CellStep& s) {
  const int64_t last = (s.size - 1) / kLanes * kLanes;
  for (int64_t i = 0; i <= last; i += kLanes) {
    const int64_t unit = s.backward ? last - i : i;
    int64_t row = 0;
    for (; row + kMostRows <= s.rows; row += kMostRows) tile<kPass, kMostRows>(s, row, unit);
    for (; row < s.rows; ++row) tile<kPass, 1>(s, row, unit);
  }
}

void step(const Recurrent& op, const CellStep& s) {
  if (op.cell == Recurrent::Cell::rnn) return pass<Pass::rnn>(s);
  if (op.cell == Recurrent::Cell::lstm) return pass<Pass::lstm>(s);
  if (op.linear_before_reset) return pass<Pass::gru>(s);
  pass<Pass::reset>(s);
  pass<Pass::update>(s);
}

}  // namespace

const Cells kCells{kLanes, step};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
