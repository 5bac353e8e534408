#include "formats/tflite/ops/fixed_point.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace rabbet::tflite {
namespace {

Value operator>>(Value x, Term bits) { return map(Opcode::shift_right, {x, bits}); }

// The tables' numbers have 15 bits after the point, unless they say otherwise.
constexpr int kOne = 32767;

int saturated(int x) { return std::clamp(x, -kOne - 1, kOne); }
int times(int a, int b) { return (a * b + (1 << 14)) >> 15; }
int halved(int x, int bits) { return (x + (1 << (bits - 1)) - (x < 0 ? 1 : 0)) >> bits; }

// exp(-x / 2^fraction_bits): a series about -1/8, times a factor for each bit of the quarters.
int decay(int x, int fraction_bits) {
  constexpr int kEighth = 4096, kThird = 10923, kAtEighth = 28918;
  constexpr int kFactors[] = {25520, 19875, 12055, 4435, 600, 11, 0};  // exp(-1/4), exp(-1/2), ...
  if (x == 0) return kOne;
  const int quarters = (x - 1) >> (fraction_bits - 2);
  if (quarters >> std::size(kFactors) != 0) return 0;
  const int t = kEighth - ((x - (quarters << (fraction_bits - 2))) << (15 - fraction_bits));
  const int square = times(t, t), cube = times(square, t), fourth = times(square, square);
  const int rest = halved(times(halved(fourth, 2) + cube, kThird) + square, 1);
  int y = saturated(kAtEighth + times(kAtEighth, t + rest));
  for (size_t bit = 0; bit < std::size(kFactors); ++bit) {
    if ((quarters >> bit & 1) != 0) y = times(y, kFactors[bit]);
  }
  return y;
}

// 2 / (1 + x) with 13 bits after the point, by three of Newton's steps from 48/17 - 32/17 d.
int twice_inverse(int x) {
  const int d = (x + kOne + 1) / 2;
  int y = 23130 + times(d, -15420);
  for (int step = 0; step < 3; ++step) y += saturated(4 * times(y, 8192 - times(d, y)));
  return y;
}

// Both functions are symmetric about their value at 0.
template <class Formula>
void tabulate(std::span<int16_t> table, int at_zero, int sum_of_opposites, Formula formula) {
  table[kTableMiddle] = static_cast<int16_t>(at_zero);
  for (int x = 1; x <= kTableMiddle; ++x) {
    const int y = saturated(formula(x));
    if (x < kTableMiddle) table[kTableMiddle + x] = static_cast<int16_t>(y);
    table[kTableMiddle - x] = static_cast<int16_t>(sum_of_opposites - y);
  }
}

void tabulate_tanh(std::span<int16_t> table, int whole_bits) {
  tabulate(table, 0, 0,
           [&](int x) { return 4 * (twice_inverse(decay(x, 14 - whole_bits)) - 8192); });
}

template <int kWholeBits>
Constant tanh_once() {
  static const Constant table = [] {
    const Tensor entries(DType::i16, {kTableSize});
    tabulate_tanh(entries.as<int16_t>(), kWholeBits);
    return Constant::of(entries);
  }();
  return table;
}

}  // namespace

Value shifted_down(Value x, int bits) {
  return (x + (x >> (bits_of(x.dtype()) - 1)) + std::ldexp(1, bits - 1)) >> bits;
}

Rescaling::Rescaling(Value multiplier, Value shift) : multiplier_(multiplier), shift_(shift) {
  const Value second = cast(shift > 31, DType::i64);
  half_ = map(Opcode::shift_left, {1, shift - 1}) + second * 0x1p30;
  if_negative_ = second * -0x1p31;
}

Rescaling Rescaling::by(Value factors) {
  Dims multipliers, shifts;
  for (const double factor : need_reals(factors)) {
    if (!(factor < 0x1p30)) fail("its scales call for a factor of {}", factor);
    int exponent = 0;
    const double fraction = std::frexp(factor < 0x1p-32 ? 0 : factor, &exponent);
    multipliers.push_back(std::llround(std::ldexp(fraction, 31)));
    shifts.push_back(31 - exponent);
  }
  return {reshape(integers(factors.builder(), multipliers), factors.shape()),
          reshape(integers(factors.builder(), shifts), factors.shape())};
}

Value Rescaling::operator()(Value x) const {
  const Value product = cast(x, DType::i64) * multiplier_;
  return (product + ((product >> 63) & if_negative_) + half_) >> shift_;
}

// Brings x between 1/4 and 1 by powers of four, then takes five of Newton's steps from 1, with 28
// bits after the point.
Rescaling by_inverse_root(Value x) {
  const auto high = [](Term a, Term b) { return (a * b + 0x1p30) >> 31; };
  Value scaled = x, shift = literal(x, 43);
  for (const int powers : {8, 4, 2, 1}) {
    const Value is_small = scaled < std::ldexp(1, 31 - 2 * powers);
    scaled = where(is_small, scaled * std::ldexp(1, 2 * powers), scaled);
    shift = where(is_small, shift - powers, shift);
  }
  const Value half = ((scaled >> 3) + 1) >> 1;
  Value y = literal(x, 0x1p28);
  for (int step = 0; step < 5; ++step) {
    const Value cube = minimum(high(high(y, y), y) * 64, INT32_MAX);
    y = (high(y, 0x1.8p28) - high(half, cube)) * 8;
  }
  constexpr double kRootOfHalf = 1518500250;
  return {where(x > 1, high(y, kRootOfHalf), INT32_MAX), where(x > 1, shift, 31)};
}

Constant sigmoid_table() {
  static const Constant table = [] {
    const Tensor entries(DType::i16, {kTableSize});
    tabulate(entries.as<int16_t>(), 1 << 14, kOne,
             [](int x) { return 2 * twice_inverse(decay(x, 15 - kGateWholeBits)); });
    return Constant::of(entries);
  }();
  return table;
}

Constant tanh_table(int whole_bits) {
  constexpr std::array<Constant (*)(), kMostWholeBits + 1> kTables{
      tanh_once<0>, tanh_once<1>, tanh_once<2>, tanh_once<3>,
      tanh_once<4>, tanh_once<5>, tanh_once<6>};
  return kTables.at(whole_bits)();
}

}  // namespace rabbet::tflite
