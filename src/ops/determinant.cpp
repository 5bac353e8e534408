#include "ops/determinant.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

using TwoReals = double __attribute__((vector_size(2 * sizeof(double))));

// Clears a row's kRows elements from `first` on, with the finished rows of those numbers.
template <int64_t kRows>
void eliminate(double* row, const double* m, int64_t first, int64_t n) {
  const double* const others = m + first * n;
  double factors[kRows];
  const auto subtract = [&]<class T>(T left, int64_t column, int64_t rows) {
    std::memcpy(&left, row + column, sizeof left);
#pragma GCC unroll 4
    for (int64_t i = 0; i < rows; ++i) {
      T other;
      std::memcpy(&other, others + i * n + column, sizeof other);
      left -= factors[i] * other;
    }
    return left;
  };
#pragma GCC unroll 4
  for (int64_t i = 0; i < kRows; ++i) factors[i] = subtract(0.0, first + i, i);
  int64_t column = first + kRows;
  for (; column + 2 <= n; column += 2) {
    const TwoReals left = subtract(TwoReals{}, column, kRows);
    std::memcpy(row + column, &left, sizeof left);
  }
  if (column < n) row[column] = subtract(0.0, column, kRows);
}

// Gaussian elimination in place, a row at a time, with its largest element as the pivot. A finished
// row has been divided by that.
double determinant_of(double* m, int64_t n, Pace& pace) {
  constexpr int64_t kRowsAtOnce = 4;
  double result = 1;
  for (int64_t i = 0; i < n; ++i) {
    pace(i * n);
    double* const row = m + i * n;
    int64_t done = 0, largest = i;
    for (; done + kRowsAtOnce <= i; done += kRowsAtOnce) eliminate<kRowsAtOnce>(row, m, done, n);
    for (; done < i; ++done) eliminate<1>(row, m, done, n);
    double size = std::abs(row[i]);
    for (int64_t j = i + 1; j < n; ++j) {
      largest = std::abs(row[j]) > size ? j : largest;
      size = std::max(size, std::abs(row[j]));
    }
    const double pivot = row[largest];
    if (pivot == 0) return 0;
    result *= largest == i ? pivot : -pivot;
    for (double* each = m; each < m + n * n; each += n) std::swap(each[i], each[largest]);
    const double inverse = 1 / pivot;
    for (int64_t j = i + 1; j < n; ++j)
      row[j] = std::isinf(inverse) ? row[j] / pivot : row[j] * inverse;
  }
  return result;
}

}  // namespace

Value determinant(Value x) {
  const int64_t n = x.dim(-1);
  expect_size(x.dim(-2), n, "each column");
  const Shape shape(x.shape().begin(), x.shape().end() - 2);
  const auto compute = [=](Host& host, std::span<const Tensor> in) {
    const Tensor results = tensor_on(host, DType::f64, shape);
    const Tensor room = tensor_on(host, DType::f64, {n, n});
    const double* matrix = in[0].as<const double>().data();
    Pace pace;
    for (double& result : results.as<double>()) {
      copy_bytes(room.data(), matrix, room.bytes());
      result = determinant_of(room.as<double>().data(), n, pace);
      matrix += n * n;
    }
    return std::vector{results};
  };
  const Value wide = cast(x, DType::f64);
  return cast(call_host(x.builder(), compute, {DType::f64, shape}, {wide}), x.dtype());
}

}  // namespace rabbet
