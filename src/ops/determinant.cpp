#include "ops/determinant.h"

#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "ir/evaluate.h"
#include "ops/checks.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

// Gaussian elimination with partial pivoting, in place.
double determinant_of(double* m, int64_t n) {
  double result = 1;
  for (int64_t column = 0; column < n; ++column) {
    check_watch();
    double *const row = m + column * n, *pivot = row;
    for (double* other = row; other < m + n * n; other += n) {
      if (std::abs(other[column]) > std::abs(pivot[column])) pivot = other;
    }
    if (pivot[column] == 0) return 0;
    result *= pivot == row ? pivot[column] : -pivot[column];
    if (pivot != row) std::swap_ranges(row, row + n, pivot);
    for (double* other = row + n; other < m + n * n; other += n) {
      const double factor = other[column] / row[column];
      for (int64_t i = column; i < n; ++i) other[i] -= factor * row[i];
    }
  }
  return result;
}

}  // namespace

Value determinant(Value x) {
  const int64_t n = x.dim(-1);
  expect_size(x.dim(-2), n, "each column");
  const Type type{x.dtype(), {x.shape().begin(), x.shape().end() - 2}};
  const auto compute = [=](Host&, std::span<const Tensor> in) {
    std::vector<double> matrices = to_reals(in[0]), results(type.size());
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = determinant_of(matrices.data() + i * n * n, n);
    return std::vector{from_reals(type.dtype, type.shape, results)};
  };
  return call_host(x.builder(), compute, type, {x});
}

}  // namespace rabbet
