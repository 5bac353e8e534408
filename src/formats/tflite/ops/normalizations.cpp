// Normalizations.
#include <algorithm>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

Results l2_normalization(const Call& call) {
  const Value x = call[0];
  return call.activated(x / maximum(sqrt(reduce(Reduce::Kind::sum, x * x, {-1})), 1e-6));
}

Results local_response_normalization(const Call& call) {
  const Value x = call[0];
  const int64_t channels = x.dim(-1), radius = std::min(call.integer("radius"), channels);
  const int64_t size = 2 * radius + 1;
  const Window window{{1, size}, {1, 1}, {1, 1}, {0, radius}, {0, radius}};
  const Value means =
      pool(reshape(x * x, {1, -1, channels, 1}), {Pool::Kind::average, window, true});
  const Value sums = reshape(means, x.shape()) * static_cast<double>(size);
  return x * map(Opcode::pow,
                 {sums * call.number("alpha") + call.number("bias"), -call.number("beta")});
}

double epsilon(const Call& call, double if_zero) {
  return call.number("epsilon") == 0 ? if_zero : call.number("epsilon");
}

// [N,H,W,C], or with three axes [N,C,L].
Results instance_norm(const Call& call) {
  const Value x = call[0];
  const bool is_sequence = x.rank() == 3;
  const Value y = norm(is_sequence ? x : of_rank(x, 4), is_sequence ? Dims{2} : Dims{1, 2},
                       epsilon(call, 1e-5));
  const Shape channels = is_sequence ? Shape{-1, 1} : Shape{-1};
  return call.activated(y * reshape(call[1], channels) + reshape(call.scaled(2), channels));
}

Results rms_norm(const Call& call) {
  const Value y = norm(call[0], {call[0].rank() - 1}, epsilon(call, 1e-6), false) * call[1];
  return call.has(2) ? y + call.scaled(2) : y;
}

constexpr Operator kNormalizationsTable[] = {
    {"L2_NORMALIZATION", l2_normalization, {12, "activation"}},
    {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalization, {13, "radius bias alpha beta"}},
    {"INSTANCE_NORM", instance_norm, {254, "epsilon activation"}},
    {"RMS_NORM", rms_norm, {250, "epsilon"}},
};

}  // namespace

const Operators kNormalizations = kNormalizationsTable;

}  // namespace rabbet::tflite
