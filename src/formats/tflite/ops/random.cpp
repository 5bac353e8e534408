// Random operators.
#include "ops/random.h"
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// The context's seed decides the numbers, not the node's.
Results uniform(const Call& call) { return random_uniform(call.builder(), call.integers(0)); }
Results normal(const Call& call) { return random_normal(call.builder(), call.integers(0)); }

Results multinomial(const Call& call) {
  return cast(random_classes(of_rank(call[0], 2), call.scalar(1)), call.output().type.dtype);
}

constexpr Operator kRandomTable[] = {
    {"RANDOM_UNIFORM", 148, uniform},
    {"RANDOM_STANDARD_NORMAL", 146, normal},
    {"MULTINOMIAL", 149, multinomial},
};

}  // namespace

const Operators kRandom = kRandomTable;

}  // namespace rabbet::tflite
