// The Fourier transform, complex numbers and noise.
#include <numbers>

#include "formats/common/random.h"
#include "formats/tflite/call.h"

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

Complex parts(const Call& call) {
  if (call.input(0).kind != TensorDef::Kind::complex) fail("the input must be complex");
  return {pick(call[0], 0, 0), pick(call[0], 0, 1)};
}

Results real_part(const Call& call) { return parts(call).real; }
Results imaginary_part(const Call& call) { return parts(call).imaginary; }

Results magnitude(const Call& call) {
  const auto [re, im] = parts(call);
  return sqrt(re * re + im * im);
}

// The context's seed decides the numbers, not the node's.
Results uniform(const Call& call) { return random_uniform(call.builder(), call.integers(0)); }
Results normal(const Call& call) { return random_normal(call.builder(), call.integers(0)); }

Results multinomial(const Call& call) {
  return cast(random_classes(of_rank(call[0], 2), call.scalar(1)), call.output().type.dtype);
}

using enum Domain;
constexpr Operator kSignalTable[] = {
    {"RFFT2D", rfft_2d},
    {"REAL", real_part, {}, special},
    {"IMAG", imaginary_part, {}, special},
    {"COMPLEX_ABS", magnitude, {}, special},
    {"RANDOM_UNIFORM", uniform},
    {"RANDOM_STANDARD_NORMAL", normal},
    {"MULTINOMIAL", multinomial},
};

}  // namespace

Operators signal_operators() { return kSignalTable; }

}  // namespace rabbet::tflite
