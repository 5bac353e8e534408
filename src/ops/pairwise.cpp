#include "ops/pairwise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/watch.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

// Minimizes p'Qp over the p that sum to 1, one coordinate at a time. `q` is room for Q and Qp.
void couple(const float* chance, std::span<float> p, std::span<float> q) {
  constexpr int kMostRounds = 100;
  const size_t k = p.size();
  const float tolerance = 0.005F / static_cast<float>(k);
  std::ranges::fill(p, 1 / static_cast<float>(k));
  std::ranges::fill(q, 0);
  for (size_t i = 0; i < k; ++i) {
    for (size_t j = i + 1; j < k; ++j) {
      const float wins = *chance++, loses = 1 - wins;
      q[i * k + i] += loses * loses;
      q[j * k + j] += wins * wins;
      q[i * k + j] = q[j * k + i] = -wins * loses;
    }
  }
  const std::span qp = q.last(k);
  const auto times_p = [&](const float* row) {
    return std::inner_product(p.begin(), p.end(), row, 0.0F);
  };
  for (int round = 0; round < kMostRounds; ++round) {
    check_watch();
    for (size_t i = 0; i < k; ++i) qp[i] = times_p(&q[i * k]);
    const float least = times_p(qp.data());
    if (std::ranges::none_of(qp, [&](float x) { return std::abs(x - least) >= tolerance; })) return;
    for (size_t i = 0; i < k; ++i) {
      const float step = (times_p(qp.data()) - qp[i]) / q[i * k + i];
      p[i] += step;
      for (size_t j = 0; j < k; ++j) {
        qp[j] = (qp[j] + step * q[i * k + j]) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
}

}  // namespace

// |a|² + |b|² - 2ab is a matrix product, but in float32 it would lose the small distances.
Value squared_distances(Value a, Value b) {
  for (const Value x : {a, b}) expect_rank(x, 2, "each operand");
  a = cast(a, DType::f64);
  b = cast(b, DType::f64);
  return maximum(matmul(a, transposed(b)) * -2 + sum(a * a, {1}) + transposed(sum(b * b, {1})), 0);
}

Value coupled_probabilities(Value chances, int64_t classes) {
  const auto compute = [classes](Host& host, std::span<const Tensor> in) {
    const int64_t rows = in[0].shape()[0], pairs = in[0].shape()[1];
    const Tensor result = tensor_on(host, DType::f32, {rows, classes});
    const Tensor room = tensor_on(host, DType::f32, {classes + 1, classes});
    for (int64_t row = 0; row < rows; ++row)
      couple(&in[0].as<const float>()[row * pairs],
             result.as<float>().subspan(row * classes, classes), room.as<float>());
    return std::vector{result};
  };
  expect_size(chances.dim(1), classes * (classes - 1) / 2, "the pairs of classes");
  return call_host(chances.builder(), compute, {DType::f32, {chances.dim(0), classes}},
                   {cast(chances, DType::f32)});
}

}  // namespace rabbet
