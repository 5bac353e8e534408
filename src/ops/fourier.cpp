#include "ops/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/axes.h"

namespace rabbet {
namespace {

// A matrix grows with the square of the length, so a longer transform is split into two.
constexpr int64_t kLongestMatrix = 512;

template <class Multiply>
Complex complex_product(const Complex& a, const Complex& b, Multiply times) {
  if (!a.im) return {times(a.re, b.re), times(a.re, b.im)};
  return {times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re)};
}

Value matrix_product(Value a, Value b) { return matmul(a, b); }

// j k mod n, for row j and column k.
Value twiddle_steps(Builder& builder, int64_t rows, int64_t columns, int64_t n) {
  const Value products = positions(builder, rows, 0, 2) * positions(builder, columns, 1, 2);
  return map(Opcode::mod, {products, static_cast<double>(n)});
}

// exp(sign 2 pi i steps / n)
Complex twiddles(Value steps, int64_t n, double sign, DType dtype) {
  const Value angles = cast(steps, DType::f64) * (sign * 2 * std::numbers::pi / n);
  return {cast(map(Opcode::cos, angles), dtype), cast(map(Opcode::sin, angles), dtype)};
}

// Here half turns have no imaginary part at all, since models take the phase of such bins.
Complex exact_twiddles(Value like, int64_t rows, int64_t columns, int64_t n, double sign) {
  const Value steps = twiddle_steps(like.builder(), rows, columns, n);
  const auto [re, im] = twiddles(steps, n, sign, DType::f64);
  return {cast(re, like.dtype()), cast(where(equal(steps * 2, n), 0, im), like.dtype())};
}

}  // namespace

Complex fourier(const Complex& x, int64_t bins, double sign) {
  const int64_t n = x.re.dim(-1);
  auto rows = std::max<int64_t>(std::llround(std::floor(std::sqrt(n))), 1);
  while (n % rows != 0) --rows;
  if (n <= kLongestMatrix || rows == 1) {
    return complex_product(x, exact_twiddles(x.re, n, bins, n, sign), matrix_product);
  }
  // Cooley and Tukey: transform the columns of a matrix, turn each element, transform the rows.
  const int64_t columns = n / rows;
  Complex y = fourier(x.with([&](Value v) { return transposed(reshape(v, {-1, rows, columns})); }),
                      rows, sign);
  y = complex_product(y, exact_twiddles(x.re, columns, rows, n, sign),
                      [](Value a, Value b) { return a * b; });
  y = fourier(y.with(transposed), columns, sign);
  return y.with([&](Value v) { return slice(reshape(transposed(v), x.re.shape()), -1, 0, bins); });
}

Complex real_fourier_2d(Value x, int64_t rows, int64_t columns) {
  const int64_t height = std::min<Extent>(x.dim(-2), rows),
                width = std::min<Extent>(x.dim(-1), columns);
  x = slice(slice(x, -2, 0, height), -1, 0, width);
  const auto matrix = [&](int64_t down, int64_t across, int64_t n) {
    return twiddles(twiddle_steps(x.builder(), down, across, n), n, -1, DType::f32);
  };
  Extents shape = x.shape();
  shape.back() = columns / 2 + 1;
  // Frames become rows of one product, however many axes hold them.
  const Complex y = matrix(width, shape.back(), columns).with([&](Value part) {
    return reshape(matmul(reshape(x, {-1, width}), part), shape);
  });
  return rows == 1 ? y : complex_product(matrix(rows, height, rows), y, matrix_product);
}

}  // namespace rabbet
