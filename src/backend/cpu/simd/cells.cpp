#include "backend/cpu/simd/cells.h"

#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

// A gru that resets h before the product takes two passes: `reset`, then `update`.
enum class Pass : uint8_t { rnn, lstm, gru, reset, update };

consteval int gates_of(Pass pass) {
  return pass == Pass::lstm ? 4 : pass == Pass::gru ? 3 : pass == Pass::reset ? 2 : 1;
}

// The sums of so many rows, at four gates each, take half the registers.
constexpr int kMostCellRows = kRegisters == 32 ? 4 : 2;

// From the products h r' of one row and one vector of units, to their next state.
template <Pass kPass, bool kVaried>
HWY_INLINE void finish_units(const CellStep& s, const CellRows& r, int64_t row, int64_t unit,
                             const F* products) {
  const int64_t size = s.size, n = size - unit, at = row * r.pitch + unit;
  const float* const x = r.x + row * r.x_pitch + unit;
  const auto clipped = [&](F a, float limit) __attribute__((always_inline)) {
    return kVaried ? clamp(a, splat(-limit), splat(limit)) : a;
  };
  const auto sum = [&](int gate, F product, F c = splat(0)) __attribute__((always_inline)) {
    F a = load(x + gate * size, n) + product;
    if (kVaried && kPass == Pass::lstm && s.peepholes[gate] != nullptr)
      a = hn::MulAdd(c, load(s.peepholes[gate] + unit, n), a);
    return clipped(a, s.clips[gate]);
  };
  const auto opening = [&](int gate, F c = splat(0)) __attribute__((always_inline)) {
    const F a = sum(gate, products[gate], c);
    if (!kVaried || !s.hard) return sigmoid(a);
    return clamp(hn::MulAdd(a, splat(s.slope), splat(s.shift)), splat(0), splat(1));
  };
  const auto blend = [&](F update, F fresh) __attribute__((always_inline)) {
    return hn::MulAdd(splat(1) - update, fresh, update * load(r.h + at));
  };
  F h;
  if constexpr (kPass == Pass::rnn) {
    h = tanh(sum(0, products[0]));
  } else if constexpr (kPass == Pass::lstm) {
    F c = load(r.c + at);
    const F input = opening(0, c), forget = kVaried && s.coupled ? splat(1) - input : opening(2, c);
    c = clipped(hn::MulAdd(forget, c, input * tanh(sum(3, products[3]))), s.cell_clip);
    h = opening(1, c) * tanh(c);
    store(c, r.next_c + at);
  } else if constexpr (kPass == Pass::gru) {
    const F carried = s.bias != nullptr ? products[2] + load(s.bias + unit, n) : products[2];
    h = blend(opening(0), tanh(sum(2, opening(1) * carried)));
  } else if constexpr (kPass == Pass::reset) {
    h = opening(0);  // It waits in h's place.
    store(opening(1) * load(r.h + at), r.next_c + at);
  } else {
    h = blend(load(r.next_h + at), tanh(sum(2, products[0])));
  }
  store(h, r.next_h + at);
  if (kPass != Pass::reset) store(h, r.y + row * r.y_pitch + unit, n);
}

template <Pass kPass>
HWY_NOINLINE void finish_varied(const CellStep& s, const CellRows& r, int64_t row, int64_t unit,
                                const F* products) {
  finish_units<kPass, true>(s, r, row, unit, products);
}

// sums += h w. T is float, or uint16_t for halves, and each row of w has kCount vectors.
template <class T, int kRows, int kCount>
HWY_INLINE void add_gate_products(F (&sums)[kRows][kCount], const float* h, int64_t pitch,
                                  int64_t size, PackedFloats w) {
  const T* next = w.as<T>();
  for (int64_t k = 0; k < size; ++k, next += kCount * kLanes) {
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
HWY_INLINE void units_tile(const CellStep& s, const CellRows& r, int64_t row, int64_t unit) {
  constexpr int kGates = gates_of(kPass);
  const float* h = (kPass == Pass::update ? r.next_c : r.h) + row * r.pitch;
  const PackedFloats w = s.weights[kPass == Pass::update].after(unit * s.size * kGates, 0);
  F sums[kRows][kGates];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kGates; ++i) sums[i / kGates][i % kGates] = splat(0);
  if (w.is_narrow()) {
    add_gate_products<uint16_t>(sums, h, r.pitch, s.size, w);
  } else {
    add_gate_products<float>(sums, h, r.pitch, s.size, w);
  }
  F products[kRows][kGates];
  RABBET_UNROLL
  for (int i = 0; i < kRows * kGates; ++i)
    products[i / kGates][i % kGates] = sums[i / kGates][i % kGates];
  if (s.varied) {
    for (int i = 0; i < kRows; ++i) finish_varied<kPass>(s, r, row + i, unit, products[i]);
  } else {
    for (int i = 0; i < kRows; ++i) finish_units<kPass, false>(s, r, row + i, unit, products[i]);
  }
}

template <Pass kPass>
void pass(const CellStep& s, const CellRows& r) {
  const int64_t last = (s.size - 1) / kLanes * kLanes;
  for (int64_t i = 0; i <= last; i += kLanes) {
    const int64_t unit = r.backward ? last - i : i;
    int64_t row = 0;
    for (; row + kMostCellRows <= r.rows; row += kMostCellRows)
      units_tile<kPass, kMostCellRows>(s, r, row, unit);
    for (; row < r.rows; ++row) units_tile<kPass, 1>(s, r, row, unit);
  }
}

void step_cells(const CellStep& s, const CellRows& r) {
  if (s.kind == CellStep::Kind::rnn) return pass<Pass::rnn>(s, r);
  if (s.kind == CellStep::Kind::lstm) return pass<Pass::lstm>(s, r);
  if (s.kind == CellStep::Kind::gru) return pass<Pass::gru>(s, r);
  pass<Pass::reset>(s, r);
  pass<Pass::update>(s, r);
}

// Each block of 128 bits gets its own lanes' sum of each of the four.
HWY_INLINE I sums_by_block(const I (&v)[4]) {
  constexpr hn::Repartition<int64_t, decltype(kI)> kPairs;
  const auto a = hn::BitCast(
      kPairs, hn::InterleaveLower(kI, v[0], v[1]) + hn::InterleaveUpper(kI, v[0], v[1]));
  const auto b = hn::BitCast(
      kPairs, hn::InterleaveLower(kI, v[2], v[3]) + hn::InterleaveUpper(kI, v[2], v[3]));
  return hn::BitCast(kI, hn::InterleaveLower(kPairs, a, b)) +
         hn::BitCast(kI, hn::InterleaveUpper(kPairs, a, b));
}

// Four columns at a time, over whole vectors of the depth; the rest one by one.
void multiply_byte_rows(const int16_t* x, Block weights, int64_t depth, int64_t columns,
                        int32_t* sums) {
  constexpr hn::ScalableTag<int16_t> kShorts;
  constexpr hn::Rebind<int8_t, decltype(kShorts)> kBytes;
  constexpr hn::Full128<int32_t> kFour;
  const int64_t deep = depth - depth % (2 * kLanes), wide = columns - columns % 4;
  for (int64_t first = 0; first < wide; first += 4) {
    I low[4], high[4];
    RABBET_UNROLL
    for (int n = 0; n < 4; ++n) low[n] = high[n] = hn::Zero(kI);
    for (int64_t k = 0; k < deep; k += 2 * kLanes) {
      const auto terms = hn::LoadU(kShorts, x + k);
      RABBET_UNROLL
      for (int n = 0; n < 4; ++n) {
        const auto row =
            hn::PromoteTo(kShorts, hn::LoadU(kBytes, row_of<int8_t>(weights, first + n) + k));
        low[n] = hn::ReorderWidenMulAccumulate(kI, terms, row, low[n], high[n]);
      }
    }
    RABBET_UNROLL
    for (int n = 0; n < 4; ++n) low[n] += high[n];
    HWY_ALIGN int32_t blocks[kLanes];
    hn::Store(sums_by_block(low), kI, blocks);
    auto four = hn::Load(kFour, blocks);
    RABBET_UNROLL
    for (int64_t i = 4; i < kLanes; i += 4) four += hn::Load(kFour, blocks + i);
    hn::StoreU(four, kFour, sums + first);
  }
  for (int64_t n = deep < depth ? 0 : wide; n < columns; ++n) {
    auto sum = static_cast<uint32_t>(n < wide ? sums[n] : 0);  // Sums wrap.
    for (int64_t k = n < wide ? deep : 0; k < depth; ++k)
      sum += x[k] * row_of<int8_t>(weights, n)[k];
    sums[n] = static_cast<int32_t>(sum);
  }
}

}  // namespace

const Cells kCells{.lanes = kLanes, .step = step_cells, .multiply = multiply_byte_rows};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
