// Changes of element type.
#include <cmath>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/strings.h"

namespace rabbet::onnx {
namespace {

// The type holds only a biased exponent, and 255 is NaN.
Value to_power_of_two(const Call& call, Value x) {
  // What is added to the 23 bits of the fraction, so that rounding up carries into the exponent.
  const double carry =
      call.choice<double>("round_mode", {{"up", (1 << 23) - 1}, {"down", 0}, {"nearest", 1 << 22}});
  const Value magnitude = abs(cast(x, DType::f32));
  Value exponent = map(Opcode::shift_right, {bitcast(magnitude, DType::u32) + carry, 23});
  if (call.flag("saturate", true)) {
    exponent = where(magnitude <= std::ldexp(1, -127), 0, minimum(exponent, 254));
  } else {
    exponent = where(magnitude < std::ldexp(1, -127), 255, exponent);
  }
  return bitcast(cast(where(equal(magnitude, magnitude), exponent, 255), DType::u8), DType::f8e8m0);
}

Value converted(const Call& call, DType to) {
  const Value x = call[0];
  if (x.dtype() == to) return x;
  if (to == kInterned || x.dtype() == kInterned) return cast_with_text(x, to);
  if (to == DType::f8e8m0) return to_power_of_two(call, x);
  if (is_float(to) && bits_of(to) <= 8 && call.flag("saturate", true)) {
    return saturate(widened(x), to);
  }
  if (!is_float(x.dtype()) || !is_integer(to) || bits_of(to) >= 32) return cast(x, to);
  // What a float out of range gives is not specified. It wraps into 8 and 16 bits, as in ONNX
  // Runtime, and is 0 in fewer, as in ml_dtypes.
  const Value whole = cast(x, DType::i32);
  if (bits_of(to) >= 8) return cast(whole, to);
  return cast(where((whole < lowest(to).whole) | (whole > highest(to).whole), 0, whole), to);
}

Results cast_to(const Call& call) { return converted(call, call.dtype("to")); }
Results cast_like(const Call& call) { return converted(call, call[1].dtype()); }
Results bit_cast(const Call& call) { return bitcast(call[0], call.dtype("to")); }

constexpr Operator kCastsTable[] = {
    {"BitCast", bit_cast, 1, "to"},
    {"Cast", cast_to, 1, "round_mode saturate to"},
    {"CastLike", cast_like, 2, "round_mode saturate"},
};

}  // namespace

const Operators kCasts = kCastsTable;

}  // namespace rabbet::onnx
