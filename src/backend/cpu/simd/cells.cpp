#include "backend/cpu/simd/cells.h"

#include "backend/cpu/simd/halves.h"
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
consteval Gates gates_of(Pass pass) {
  if (pass == Pass::rnn) return {1, 0, 1};
  if (pass == Pass::lstm) return {4, 0, 4};
  if (pass == Pass::gru) return {3, 0, 3};
  return pass == Pass::reset ? Gates{3, 0, 2} : Gates{3, 2, 1};
}

// The sums of so many rows, at four gates each, take half the registers.
constexpr int kMostCellRows = kRegisters == 32 ? 4 : 2;

HWY_INLINE float* unit_at(CellRows rows, int64_t row, int64_t unit) {
  return rows.data + row * rows.pitch + unit;
}

// From the products h r' of one row and one vector of units, to their next state.
template <Pass kPass>
HWY_INLINE void finish_units(const CellStep& s, int64_t row, int64_t unit, const F* products) {
  constexpr Gates kGates = gates_of(kPass);
  const int64_t n = s.size - unit;
  F x[kGates.count];
  RABBET_UNROLL
  for (int g = 0; g < kGates.count; ++g) {
    x[g] = load(unit_at(s.x, row, (kGates.first + g) * s.size + unit), n);
  }
  const F a = x[0] + products[0];
  const F h = load(unit_at(s.h, row, unit), n);
  float* next_h = unit_at(s.next_h, row, unit);
  if constexpr (kPass == Pass::rnn) {
    store(tanh(a), next_h, n);
  } else if constexpr (kPass == Pass::lstm) {
    const F c = hn::MulAdd(sigmoid(x[2] + products[2]), load(unit_at(s.c, row, unit), n),
                           sigmoid(a) * tanh(x[3] + products[3]));
    store(c, unit_at(s.next_c, row, unit), n);
    store(sigmoid(x[1] + products[1]) * tanh(c), next_h, n);
  } else if constexpr (kPass == Pass::gru) {
    const F fresh =
        tanh(hn::MulAdd(sigmoid(x[1] + products[1]), products[2] + load(s.bias + unit, n), x[2]));
    store(hn::MulAdd(sigmoid(a), h - fresh, fresh), next_h, n);
  } else if constexpr (kPass == Pass::reset) {
    store(sigmoid(a), unit_at(s.c, row, unit), n);
    store(sigmoid(x[1] + products[1]) * h, unit_at(s.next_c, row, unit), n);
  } else {
    const F fresh = tanh(a + load(s.bias + unit, n));
    store(hn::MulAdd(load(unit_at(s.c, row, unit), n), h - fresh, fresh), next_h, n);
  }
}

// sums += h w. T is float, or uint16_t for halves, and each row of w has kStored vectors.
template <class T, int kStored, int kRows, int kCount>
HWY_INLINE void add_gate_products(F (&sums)[kRows][kCount], const float* h, int64_t pitch,
                                  int64_t size, PackedFloats w) {
  const T* next = w.as<T>();
  for (int64_t k = 0; k < size; ++k, next += kStored * kLanes) {
    F weights[kCount];
    if constexpr (sizeof(T) == 2) {
      load_halves(w.dtype, weights, [&](int g) { return next + g * kLanes; });
    } else {
      RABBET_UNROLL
      for (int g = 0; g < kCount; ++g) weights[g] = load(next + g * kLanes);
    }
    RABBET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const F element = splat(h[r * pitch + k]);
      RABBET_UNROLL
      for (int g = 0; g < kCount; ++g) sums[r][g] = hn::MulAdd(element, weights[g], sums[r][g]);
    }
  }
}

template <Pass kPass, int kRows>
HWY_INLINE void units_tile(const CellStep& s, int64_t row, int64_t unit) {
  constexpr Gates kGates = gates_of(kPass);
  const CellRows from = kPass == Pass::update ? s.next_c : s.h;
  const float* h = unit_at(from, row, 0);
  const PackedFloats w = s.weights.after(unit * s.size * kGates.stored + kGates.first * kLanes, 0);
  F sums[kRows][kGates.count];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kGates.count; ++i)
    sums[i / kGates.count][i % kGates.count] = splat(0);
  if (w.is_narrow()) {
    add_gate_products<uint16_t, kGates.stored>(sums, h, from.pitch, s.size, w);
  } else {
    add_gate_products<float, kGates.stored>(sums, h, from.pitch, s.size, w);
  }
  F products[kRows][kGates.count];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kGates.count; ++i) {
    products[i / kGates.count][i % kGates.count] = sums[i / kGates.count][i % kGates.count];
  }
  for (int r = 0; r < kRows; ++r) finish_units<kPass>(s, row + r, unit, products[r]);
}

template <Pass kPass>
void pass(const CellStep& s) {
  const int64_t last = (s.size - 1) / kLanes * kLanes;
  for (int64_t i = 0; i <= last; i += kLanes) {
    const int64_t unit = s.backward ? last - i : i;
    int64_t row = 0;
    for (; row + kMostCellRows <= s.rows; row += kMostCellRows)
      units_tile<kPass, kMostCellRows>(s, row, unit);
    for (; row < s.rows; ++row) units_tile<kPass, 1>(s, row, unit);
  }
}

void step_cells(const Recurrent& op, const CellStep& s) {
  if (op.cell == Recurrent::Cell::rnn) return pass<Pass::rnn>(s);
  if (op.cell == Recurrent::Cell::lstm) return pass<Pass::lstm>(s);
  if (op.linear_before_reset) return pass<Pass::gru>(s);
  pass<Pass::reset>(s);
  pass<Pass::update>(s);
}

}  // namespace

const Cells kCells{.lanes = kLanes, .step = step_cells};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
