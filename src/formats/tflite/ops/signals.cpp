// The Fourier transform, and complex numbers.
#include "formats/tflite/operators.h"
#include "ops/fourier.h"

namespace rabbet::tflite {
namespace {

// The last two axes are cropped, or padded with zeros, to the transform's lengths.
Results rfft_2d(const Call& call) {
  const Dims length = call.integers(1);
  if (length.size() != 2 || length[0] < 1 || length[1] < 1) {
    fail("the length must be two positive numbers, but is {}", text(length));
  }
  const auto [re, im] = real_fourier_2d(call[0], length[0], length[1]);
  return stack(std::array{re, im}, 0);
}

Complex complex_parts(const Call& call) {
  if (call.input(0).kind != TensorDef::Kind::complex) fail("the input must be complex");
  return {pick(call[0], 0, 0), pick(call[0], 0, 1)};
}

Results real_part(const Call& call) { return complex_parts(call).re; }
Results imaginary_part(const Call& call) { return complex_parts(call).im; }

Results magnitude(const Call& call) {
  const auto [re, im] = complex_parts(call);
  return sqrt(re * re + im * im);
}

constexpr Operator kSignalsTable[] = {
    {"RFFT2D", 131, rfft_2d},
    {"REAL", 134, real_part, nullptr, Domain::special},
    {"IMAG", 133, imaginary_part, nullptr, Domain::special},
    {"COMPLEX_ABS", 135, magnitude, nullptr, Domain::special},
};

}  // namespace

const Operators kSignals = kSignalsTable;

}  // namespace rabbet::tflite
