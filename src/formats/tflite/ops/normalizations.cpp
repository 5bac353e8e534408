// Normalizations.
#include <algorithm>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

Results l2_normalization(const Call& call) {
  const Value x = call[0];
  return activate(x / maximum(sqrt(reduce(Reduce::Kind::sum, x * x, {-1})), 1e-6),
                  call.option(kL2NormOptions.activation));
}

Results local_response_normalization(const Call& call) {
  const auto& options = kLocalResponseNormalizationOptions;
  const Value x = call[0];
  const int64_t channels = x.dim(-1);
  const int64_t radius = std::min<int64_t>(call.option(options.radius), channels);
  const int64_t size = 2 * radius + 1;
  const Window window{{1, size}, {1, 1}, {1, 1}, {0, radius}, {0, radius}};
  const Value means =
      pool(reshape(x * x, {1, -1, channels, 1}), {Pool::Kind::average, window, true});
  const Value sums = reshape(means, x.shape()) * static_cast<double>(size);
  return x * map(Opcode::pow, {sums * call.option(options.alpha) + call.option(options.bias),
                               -call.option(options.beta)});
}

double epsilon(const Call& call, Option<float> field, double if_zero) {
  const double given = call.option(field);
  return given == 0 ? if_zero : given;
}

// [N,H,W,C], or with three axes [N,C,L].
Results instance_norm(const Call& call) {
  const Value x = call[0];
  const bool is_sequence = x.rank() == 3;
  const Value y = norm(is_sequence ? x : of_rank(x, 4), is_sequence ? Dims{2} : Dims{1, 2},
                       epsilon(call, kInstanceNormOptions.epsilon, 1e-5));
  const Shape channels = is_sequence ? Shape{-1, 1} : Shape{-1};
  return activate(y * reshape(call[1], channels) + reshape(call.scaled(2), channels),
                  call.option(kInstanceNormOptions.activation));
}

Results rms_norm(const Call& call) {
  const Value y =
      norm(call[0], {call[0].rank() - 1}, epsilon(call, kRmsNormOptions.epsilon, 1e-6), false) *
      call[1];
  return call.has(2) ? y + call.scaled(2) : y;
}

constexpr Operator kNormalizationsTable[] = {
    {"L2_NORMALIZATION", 11, l2_normalization, &kL2NormOptions},
    {"LOCAL_RESPONSE_NORMALIZATION", 13, local_response_normalization,
     &kLocalResponseNormalizationOptions},
    {"INSTANCE_NORM", -2, instance_norm, &kInstanceNormOptions},
    {"RMS_NORM", -6, rms_norm, &kRmsNormOptions},
};

}  // namespace

const Operators kNormalizations = kNormalizationsTable;

}  // namespace rabbet::tflite
