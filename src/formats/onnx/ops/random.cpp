// Random operators.
#include <cmath>

#include "formats/onnx/operators.h"
#include "ops/checks.h"
#include "ops/random.h"

namespace rabbet::onnx {
namespace {

Seed seed_of(const Call& call) {
  if (!call.has("seed")) return {};
  return call.node.type == "Dropout" ? call.integer("seed") : std::llround(call.real("seed"));
}

Value uniform_draws(const Call& call, const Extents& shape) {
  return rabbet::random_uniform(call.builder, shape, seed_of(call));
}

// The type that an attribute gives, or else that of the input.
Form result_type(const Call& call) {
  if (call.size() == 0) return {call.dtype("dtype", DType::f32), call.integers("shape")};
  return {call.dtype("dtype", call[0].dtype()), call[0].shape()};
}

Results random_uniform(const Call& call) {
  const auto [dtype, shape] = result_type(call);
  const double low = call.real("low", 0);
  return cast(uniform_draws(call, shape) * (call.real("high", 1) - low) + low, dtype);
}

Results random_normal(const Call& call) {
  const auto [dtype, shape] = result_type(call);
  const Value normal = rabbet::random_normal(call.builder, shape, seed_of(call));
  return cast(normal * call.real("scale", 1) + call.real("mean", 0), dtype);
}

Results bernoulli(const Call& call) {
  const auto [dtype, shape] = result_type(call);
  return cast(uniform_draws(call, shape) < cast(call[0], DType::f32), dtype);
}

Results multinomial(const Call& call) {
  expect_rank(call[0], 2, "the input");
  const Value samples = random_classes(call[0], call.integer("sample_size", 1), seed_of(call));
  return cast(samples, call.dtype("dtype", DType::i32));
}

Results dropout(const Call& call) {
  const Value x = call[0];
  const DType mask_type = call.opset < 10 ? x.dtype() : DType::boolean;
  if (!call.optional(2) || call.need_integer(2) == 0) {
    return {x, call.wants(1) ? full(call.builder, mask_type, x.shape(), 1) : Value()};
  }
  const Value ratio =
      call.optional(1) ? cast(call[1], DType::f32) : full(call.builder, DType::f32, {}, 0.5);
  const Value kept = uniform_draws(call, x.shape()) >= ratio;
  return {where(kept, x / cast(1 - ratio, x.dtype()), 0), kept};
}

constexpr Operator kRandomTable[] = {
    {"Bernoulli", bernoulli, 1, "dtype seed"},
    {"Dropout", dropout, 3, "is_test ratio seed"},
    {"Multinomial", multinomial, 1, "dtype sample_size seed"},
    {"RandomNormal", random_normal, 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", random_normal, 1, "dtype mean scale seed"},
    {"RandomUniform", random_uniform, 0, "dtype high low seed shape"},
    {"RandomUniformLike", random_uniform, 1, "dtype high low seed"},
};

}  // namespace

const Operators kRandom = kRandomTable;

}  // namespace rabbet::onnx
