#include "ops/random.h"

#include <numbers>
#include <random>

#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/host.h"
#include "ops/host_code.h"

namespace rabbet {

Value random_uniform(Builder& builder, const Extents& shape, Seed seed) {
  const auto draw = [seed](Host& host, std::span<const Tensor> in) {
    std::mt19937 generator(static_cast<uint32_t>(seed ? *seed : host.random()));
    const Tensor numbers(DType::f32, to_integers(in[0]));
    Pace pace;
    for (float& number : numbers.as<float>()) {
      pace();
      number = static_cast<float>(generator() >> 8) * 0x1p-24F;
      if (seed) generator.discard(1);
    }
    return std::vector{numbers};
  };
  return call_host(builder, draw, {DType::f32, shape}, {extents_value(builder, shape)});
}

// Box and Muller's transform.
Value random_normal(Builder& builder, const Extents& shape, Seed seed) {
  const Value pairs = random_uniform(builder, {2, count(shape)}, seed);
  const Value radius = sqrt(log(1 - pick(pairs, 0, 0)) * -2);
  return reshape(radius * map(Opcode::cos, pick(pairs, 0, 1) * (2 * std::numbers::pi)), shape);
}

// A sample is the number of cumulative probabilities that do not exceed a uniform draw.
Value random_classes(Value logits, int64_t samples, Seed seed) {
  const int64_t last = logits.dim(1) - 1;
  const Value bounds = unsqueeze(emit(Prefix{1}, {softmax(cast(logits, DType::f32), 1)}), 1);
  const Value draws = random_uniform(logits.builder(), {logits.dim(0), samples, 1}, seed);
  const Value passed = slice(bounds, 2, 0, last) <= draws * slice(bounds, 2, last, 1);
  return reduce(Reduce::Kind::sum, cast(passed, DType::i64), {2}, false);
}

}  // namespace rabbet
