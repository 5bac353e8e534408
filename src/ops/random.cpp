#include "ops/random.h"

#include <numbers>
#include <random>

#include "base/watch.h"
#include "ir/evaluate.h"
#include "ops/host_code.h"
#include "ops/indexing.h"

namespace rabbet {
namespace {

constexpr int kRandomBits = 24;  // As many as a float holds.
constexpr uint32_t kRandomMask = (1 << kRandomBits) - 1;

float fraction(uint64_t bits) { return static_cast<int32_t>(bits & kRandomMask) * 0x1p-24F; }

// NumPy makes a double of two draws, whose leading bits these are.
void draw_as_numpy(std::span<float> numbers, int64_t seed) {
  std::mt19937 generator(static_cast<uint32_t>(seed));
  Pace pace;
  for (float& number : numbers) {
    pace();
    number = fraction(generator() >> (32 - kRandomBits));
    generator.discard(1);
  }
}

// Two numbers from each hash of a counter.
void draw_by_hashes(std::span<float> numbers, uint64_t key) {
  Pace pace;
  for (size_t i = 0; i < numbers.size(); i += 2) {
    pace();
    const uint64_t bits = mix(0, key + i);
    numbers[std::min(i + 1, numbers.size() - 1)] = fraction(bits >> 32);
    numbers[i] = fraction(bits);
  }
}

}  // namespace

Value random_uniform(Builder& builder, const Extents& shape, Seed seed) {
  const auto draw = [seed](Host& host, std::span<const Tensor> in) {
    const Tensor numbers = tensor_on(host, DType::f32, to_integers(in[0]));
    seed ? draw_as_numpy(numbers.as<float>(), *seed)
         : draw_by_hashes(numbers.as<float>(), host.random());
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
  const Value bounds = emit(Prefix{1}, {softmax(cast(logits, DType::f32), 1)});
  const Value draws = random_uniform(logits.builder(), {logits.dim(0), samples}, seed);
  const Value passed = count_below(bounds, draws * slice(bounds, 1, last, 1));
  return cast(minimum(passed, Extent(last)), DType::i64);
}

}  // namespace rabbet
