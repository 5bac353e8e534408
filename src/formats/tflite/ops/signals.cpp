// The Fourier transform, and complex numbers.
#include <algorithm>
#include <numbers>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

struct Complex {
  Value real, imaginary;
};

// [samples,bins]: e^(-2 pi i sample bin / length)
Complex fourier_matrix(Builder& builder, int64_t samples, int64_t bins, int64_t length) {
  const Value turns = positions(builder, samples, 0, 2) * positions(builder, bins, 1, 2);
  const Value angle = cast(map(Opcode::rem, {turns, static_cast<double>(length)}), DType::f64) *
                      (-2 * std::numbers::pi / static_cast<double>(length));
  return {cast(map(Opcode::cos, angle), DType::f32), cast(map(Opcode::sin, angle), DType::f32)};
}

// The last two axes are cropped, or padded with zeros, to the transform's lengths.
Results rfft_2d(const Call& call) {
  const Dims length = call.integers(1);
  if (length.size() != 2 || length[0] < 1 || length[1] < 1) {
    fail("the length must be two positive numbers, but is {}", text(length));
  }
  const int64_t height = std::min(call[0].dim(-2), length[0]);
  const int64_t width = std::min(call[0].dim(-1), length[1]);
  const Value x = slice(slice(call[0], -2, 0, height), -1, 0, width);
  const Complex across = fourier_matrix(call.builder(), width, length[1] / 2 + 1, length[1]);
  // Frames become rows of one product, however many axes hold them.
  Shape shape = x.shape();
  shape.back() = across.real.dim(1);
  const auto times = [&](Value matrix) {
    return reshape(matmul(reshape(x, {-1, width}), matrix), shape);
  };
  const Value re = times(across.real), im = times(across.imaginary);
  if (length[0] == 1) return stack(std::array{re, im}, 0);
  const auto [c, s] = fourier_matrix(call.builder(), length[0], height, length[0]);
  return stack(std::array{matmul(c, re) - matmul(s, im), matmul(c, im) + matmul(s, re)}, 0);
}

Complex complex_parts(const Call& call) {
  if (call.input(0).kind != TensorDef::Kind::complex) fail("the input must be complex");
  return {pick(call[0], 0, 0), pick(call[0], 0, 1)};
}

Results real_part(const Call& call) { return complex_parts(call).real; }
Results imaginary_part(const Call& call) { return complex_parts(call).imaginary; }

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
