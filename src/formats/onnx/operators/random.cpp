// Random operators. The host draws uniform numbers, and the graph shapes them.
#include <cmath>
#include <numbers>
#include <random>

#include "formats/onnx/operators/shared.h"

namespace rabbet::onnx {
namespace {

// In [0, 1). A node with a seed of its own gives NumPy's numbers for that seed, in every run.
Value uniform(const Call& call, const Shape& shape) {
  std::optional<int64_t> seed;
  if (call.has("seed"))
    seed = call.node.type == "Dropout" ? call.integer("seed") : std::llround(call.real("seed"));
  const auto draw = [seed, shape](Host& host, std::span<const Tensor>) {
    std::mt19937 generator(static_cast<uint32_t>(seed ? *seed : host.random()));
    const Tensor numbers(DType::f32, shape);
    for (float& number : numbers.as<float>()) {
      number = static_cast<float>(generator() >> 8) * 0x1p-24F;
      if (seed) generator.discard(1);
    }
    return std::vector{numbers};
  };
  return call_host(call.builder, draw, {DType::f32, shape}, {});
}

// The type that an attribute gives, or else that of the input.
Type result_type(const Call& call) {
  if (call.size() == 0) return {call.dtype("dtype", DType::f32), call.integers("shape")};
  return {call.dtype("dtype", call[0].dtype()), call[0].shape()};
}

Results random_uniform(const Call& call) {
  const auto [dtype, shape] = result_type(call);
  const double low = call.real("low", 0);
  return cast(uniform(call, shape) * (call.real("high", 1) - low) + low, dtype);
}

// Box and Muller's transform.
Results random_normal(const Call& call) {
  const auto [dtype, shape] = result_type(call);
  const Value pairs = uniform(call, joined({2}, shape));
  const Value radius = sqrt(log(1 - pick(pairs, 0, 0)) * -2);
  const Value normal = radius * map(Opcode::cos, pick(pairs, 0, 1) * (2 * std::numbers::pi));
  return cast(normal * call.real("scale", 1) + call.real("mean", 0), dtype);
}

Results bernoulli(const Call& call) {
  const auto [dtype, shape] = result_type(call);
  return cast(uniform(call, shape) < cast(call[0], DType::f32), dtype);
}

// A sample is the number of cumulative probabilities that do not exceed a uniform draw.
Results multinomial(const Call& call) {
  expect_rank(call[0], 2, "the input");
  const Value bounds = unsqueeze(emit(Prefix{1}, {softmax(cast(call[0], DType::f32), 1)}), 1);
  const Value draws = uniform(call, {bounds.dim(0), call.integer("sample_size", 1), 1});
  const Value passed = bounds <= draws * slice(bounds, 2, bounds.dim(2) - 1, 1);
  const Value samples = sum(cast(passed, call.dtype("dtype", DType::i32)), {2}, false);
  return minimum(samples, bounds.dim(2) - 1);
}

Results dropout(const Call& call) {
  const Value x = call[0];
  const DType mask_type = call.opset < 10 ? x.dtype() : DType::boolean;
  if (!call.optional(2) || call.need_integer(2) == 0) {
    return {x, call.wants(1) ? full(call.builder, mask_type, x.shape(), 1) : Value()};
  }
  const Value ratio =
      call.optional(1) ? cast(call[1], DType::f32) : full(call.builder, DType::f32, {}, 0.5);
  const Value kept = uniform(call, x.shape()) >= ratio;
  return {where(kept, x / cast(1 - ratio, x.dtype()), 0), kept};
}

constexpr Operator kTable[] = {
    {"Bernoulli", bernoulli, 1, "dtype seed"},
    {"Dropout", dropout, 3, "is_test ratio seed"},
    {"Multinomial", multinomial, 1, "dtype sample_size seed"},
    {"RandomNormal", random_normal, 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", random_normal, 1, "dtype mean scale seed"},
    {"RandomUniform", random_uniform, 0, "dtype high low seed shape"},
    {"RandomUniformLike", random_uniform, 1, "dtype high low seed"},
};

}  // namespace

const Family kRandom = kTable;

}  // namespace rabbet::onnx
