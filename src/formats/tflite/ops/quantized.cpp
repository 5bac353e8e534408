// Operators that change how numbers are held. All others meet quantization through Call.
#include <cmath>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// The conversion is all in the types of the operand and the result.
Results same(const Call& call) { return call[0]; }
Results converted(const Call& call) { return call.scaled(0); }

// The range is moved so that zero falls on a step.
Results fake_quant(const Call& call) {
  const float low = call.option(kFakeQuantOptions.min);
  const float high = call.option(kFakeQuantOptions.max);
  const int64_t bits = call.option(kFakeQuantOptions.num_bits);
  if (call.option(kFakeQuantOptions.narrow_range))
    refuse("the option narrow_range is not supported");
  if (bits < 1 || bits > 24 || !(low < high)) fail("{} bits cannot span {} to {}", bits, low, high);
  const auto steps = static_cast<float>((1 << bits) - 1), scale = (high - low) / steps;
  const float zero = std::fmin(std::fmax(std::round(-low / scale), 0.0F), steps);
  const float first = -zero * scale, last = (steps - zero) * scale;
  return map(Opcode::floor, (clamp(call[0], first, last) - first) / scale + 0.5) * scale + first;
}

constexpr Operator kQuantizedTable[] = {
    {"DENSIFY", 124, same, nullptr, Domain::stored},
    {"DEQUANTIZE", 6, converted},
    {"QUANTIZE", 114, converted},
    {"FAKE_QUANT", 80, fake_quant, &kFakeQuantOptions},
};

}  // namespace

const Operators kQuantized = kQuantizedTable;

}  // namespace rabbet::tflite
