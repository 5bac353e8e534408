#include "ops/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "base/allowance.h"
#include "base/watch.h"
#include "ops/axes.h"

namespace rabbet {
namespace {

using Number = std::complex<double>;

// A matrix grows with the square of the length, so a longer transform is split into factors of
// about the second size at most.
constexpr int64_t kLongestFactor = 128, kUsualFactor = 64;
// One that has no such factors is still a matrix, if that has no more entries than this.
constexpr int64_t kLargestMatrix = 512 * 257;

// The compiler's own takes a call, to treat infinities.
Number times(Number a, Number b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// exp(sign 2 pi i k / n) for k in [0, n), from an entry of each of two short tables.
class Roots {
 public:
  Roots(int64_t n, double sign) : n_(n), bits_(std::bit_width(static_cast<uint64_t>(n)) / 2) {
    const auto root = [&](int64_t k) {
      return std::polar(1.0, sign * 2 * std::numbers::pi * static_cast<double>(k) / n);
    };
    for (int64_t k = 0; k < int64_t{1} << bits_; ++k) fine_.push_back(root(k));
    for (int64_t k = 0; k < n; k += std::ssize(fine_)) coarse_.push_back(root(k));
  }

  Number operator()(int64_t k) const {
    return 2 * k == n_ ? -1 : times(coarse_[k >> bits_], fine_[k & (fine_.size() - 1)]);
  }

 private:
  int64_t n_, bits_;
  std::vector<Number> fine_, coarse_;
};

// A constant of `like`'s type, which is float32 or float64, with `entry(row, column)` in each
// place.
Complex table(Value like, int64_t rows, int64_t columns, const auto& entry) {
  spend_table(checked_mul(rows, columns), 2 * size_of(like.dtype()));
  const Tensor re(like.dtype(), {rows, columns}), im(like.dtype(), {rows, columns});
  const auto fill = [&]<class T>(T* reals, T* imaginaries) {
    Pace pace;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column, pace()) {
        const Number number = entry(row, column);
        *reals++ = static_cast<T>(number.real());
        *imaginaries++ = static_cast<T>(number.imag());
      }
    }
  };
  if (like.dtype() == DType::f32) {
    fill(re.as<float>().data(), im.as<float>().data());
  } else {
    fill(re.as<double>().data(), im.as<double>().data());
  }
  return {like.builder().constant(Constant::of(re)), like.builder().constant(Constant::of(im))};
}

// exp(sign 2 pi i j k / n), for row j and column k.
Complex twiddles(Value like, int64_t rows, int64_t columns, int64_t n, double sign) {
  const Roots root(n, sign);
  return table(like, rows, columns, [&](int64_t j, int64_t k) { return root(j * k % n); });
}

Complex turned(const Complex& a, const Complex& b) {
  if (!a.im) return {a.re * b.re, a.re * b.im};
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

Complex padded(const Complex& x, int64_t n) {
  Extents after(x.re.rank());
  after.back() = n - x.re.dim(-1);
  return x.with([&](Value v) { return pad(v, Dims(v.rank()), after); });
}

// The divisor that leaves the fewest and the most even factors, or 0 if one of them would be long.
int64_t first_factor(int64_t n) {
  int64_t rest = n;
  for (int64_t prime = 2; prime <= kLongestFactor; ++prime) {
    while (rest % prime == 0) rest /= prime;
  }
  if (rest > 1) return 0;
  const double even = std::log(n) / std::ceil(std::log(n) / std::log(kUsualFactor));
  const auto distance = [&](int64_t factor) { return std::abs(std::log(factor) - even); };
  int64_t best = 0;
  for (int64_t factor = kLongestFactor; factor > 1; --factor) {
    if (n % factor == 0 && (best == 0 || distance(factor) < distance(best))) best = factor;
  }
  return best;
}

// Of a constant, here and now: y[0..n) from every `step`th of x. It halves n while that is even.
void transform_numbers(const Number* x, int64_t step, int64_t n, const Roots& root, Number* y,
                       Pace& pace) {
  pace(n);
  if (n % 2 != 0) {
    for (int64_t k = 0; k < n; ++k) {
      y[k] = x[0];
      for (int64_t j = 1; j < n; ++j) y[k] += times(x[j * step], root(j * k % n * step));
    }
    return;
  }
  Number* const odd = y + n / 2;
  transform_numbers(x, 2 * step, n / 2, root, y, pace);
  transform_numbers(x + step, 2 * step, n / 2, root, odd, pace);
  for (int64_t k = 0; k < n / 2; ++k) {
    const Number term = times(odd[k], root(k * step));
    odd[k] = y[k] - term;
    y[k] += term;
  }
}

Complex transform(const Complex& x, int64_t n, int64_t bins, double sign);

Complex by_matrix(const Complex& x, int64_t n, int64_t bins, double sign) {
  const auto [cos, sin] = twiddles(x.re, x.re.dim(-1), bins, n, sign);
  const Complex y{matmul(x.re, cos), matmul(x.re, sin)};
  // A product adds a term as it ends, but does not subtract one.
  return x.im ? Complex{matmul(x.im, -sin) + y.re, matmul(x.im, cos) + y.im} : y;
}

// Cooley and Tukey: transform the columns of a matrix, turn each element, transform the rows.
Complex by_factors(const Complex& x, int64_t n, int64_t rows, int64_t bins, double sign) {
  const int64_t columns = n / rows, used = ceil_div(int64_t{x.re.dim(-1)}, columns);
  Complex y = padded(x, used * columns).with([&](Value v) {
    return transposed(reshape(v, {-1, used, columns}));
  });
  y = turned(by_matrix(y, rows, rows, sign), twiddles(x.re, columns, rows, n, sign));
  y = transform(y.with(transposed), columns, ceil_div(bins, rows), sign);
  Extents shape = x.re.shape();
  shape.back() = round_up(bins, rows);
  return y.with([&](Value v) { return slice(reshape(transposed(v), shape), -1, 0, bins); });
}

// Bluestein: 2 j k = j j + k k - (k - j)(k - j), so between two chirps the transform is a
// convolution with a third, which transforms of any sufficient length can make.
Complex by_chirps(const Complex& x, int64_t n, int64_t bins, double sign) {
  constexpr int kLeadingBits = 3;  // The length is so many, and then zeros.
  const int64_t given = x.re.dim(-1), least = checked_add(given, bins - 1);
  const int zeros = std::max<int>(std::bit_width(static_cast<uint64_t>(least)) - kLeadingBits, 0);
  const int64_t length = round_up(least, int64_t{1} << zeros);
  spend_table(length, 3 * sizeof(Number));
  const Roots half_root(checked_mul(2, n), sign);
  std::vector<Number> chirp(std::max(given, bins)), filter(length), spectrum(length);
  Pace pace;
  for (int64_t j = 0, square = 0; j < std::ssize(chirp); ++j, pace()) {
    chirp[j] = half_root(square);
    square = (square + 2 * j + 1) % (2 * n);
    const Number weight = std::conj(chirp[j]) / static_cast<double>(length);
    if (j < bins) filter[j] = weight;
    if (j > 0 && j < given) filter[length - j] = weight;
  }
  transform_numbers(filter.data(), 1, length, Roots(length, -1), spectrum.data(), pace);
  const auto row = [&](const std::vector<Number>& numbers, int64_t size) {
    return table(x.re, 1, size, [&](int64_t, int64_t j) { return numbers[j]; }).with([](Value v) {
      return squeeze(v, 0);
    });
  };
  // With its parts exchanged before and after, a forward transform goes backward.
  const auto exchanged = [](const Complex& z) { return Complex{z.im, z.re}; };
  Complex y = transform(turned(x, row(chirp, given)), length, length, -1);
  y = transform(exchanged(turned(y, row(spectrum, length))), length, bins, -1);
  return turned(exchanged(y), row(chirp, bins));
}

Complex transform(const Complex& x, int64_t n, int64_t bins, double sign) {
  if (n <= kLongestFactor) return by_matrix(x, n, bins, sign);
  if (const int64_t rows = first_factor(n)) return by_factors(x, n, rows, bins, sign);
  const bool small = x.re.dim(-1) <= kLargestMatrix / bins;
  return (small ? by_matrix : by_chirps)(x, n, bins, sign);
}

}  // namespace

Complex fourier(const Complex& x, int64_t n, int64_t bins, double sign) {
  check_tensor(x.re.dtype(), {n});
  const int64_t given = std::min<Extent>(x.re.dim(-1), n);
  const Complex cropped = x.with([&](Value v) { return slice(v, -1, 0, given); });
  const Complex y = transform(given > 0 ? cropped : padded(cropped, 1), n, bins, sign);
  if (x.im || n <= kLongestFactor) return y;
  // These bins of a real signal have no imaginary part at all, and models take their phase.
  const Value twice = positions(x.re.builder(), bins) * 2;
  return {y.re, where(equal(twice, 0) | equal(twice, Extent(n)), 0, y.im)};
}

Complex real_fourier_2d(Value x, int64_t rows, int64_t columns) {
  x = slice(x, -2, 0, std::min<Extent>(x.dim(-2), rows));
  const Complex y = fourier({x}, columns, columns / 2 + 1, -1);
  if (rows == 1 && x.dim(-2) == 1) return y;
  return fourier(y.with(transposed), rows, rows, -1).with(transposed);
}

}  // namespace rabbet
