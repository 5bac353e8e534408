// Operators that run along axes: reductions, sorting and normalization.
#include <algorithm>

#include "formats/tflite/call.h"

namespace rabbet::tflite {
namespace {

using Kind = Reduce::Kind;

Dims reduced_axes(const Call& call) { return call[0].rank() == 0 ? Dims() : call.integers(1); }

template <Kind kind>
Results reduction(const Call& call) {
  return reduce(kind, call[0], reduced_axes(call), call.flag("keep_dims"));
}

// The sum of plain integers is taken wide, and the quotient is rounded toward zero.
Results mean(const Call& call) {
  const Value x = call[0];
  if (is_float(x.dtype())) return reduction<Kind::mean>(call);
  const Value sum =
      reduce(Kind::sum, cast(x, DType::i64), reduced_axes(call), call.flag("keep_dims"));
  const int64_t terms = x.size() / std::max<int64_t>(sum.size(), 1);
  return cast(sum / static_cast<double>(terms), x.dtype());
}

template <Kind kind>
Results arg_extreme(const Call& call) {
  return cast(reduce(kind, call[0], {call.scalar(1)}, false), call.output().type.dtype);
}

Results cumsum(const Call& call) {
  return emit(Prefix{.axis = normal_axis(call.scalar(1), call[0].rank()),
                     .exclusive = call.flag("exclusive"),
                     .reverse = call.flag("reverse")},
              {call[0]});
}

Results top_k(const Call& call) {
  const Value x = call[0];
  const auto top = call.builder().add(TopK{normal_axis(-1, x.rank()), call.scalar(1)}, {&x, 1});
  return {top[0], cast(top[1], call.output(1).type.dtype)};
}

Results soft_max(const Call& call) {
  const double beta = call.number("beta");
  return softmax(beta == 1 ? call[0] : call[0] * beta, -1);
}

Results log_softmax(const Call& call) { return softmax(call[0], -1, true); }

Results l2_normalization(const Call& call) {
  const Value x = call[0];
  return call.activated(x / maximum(sqrt(reduce(Kind::sum, x * x, {-1})), 1e-6));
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

using enum Domain;
constexpr Options kReducer{27, "keep_dims"};
constexpr Operator kReductionTable[] = {
    {"SUM", reduction<Kind::sum>, kReducer},
    {"MEAN", mean, kReducer},
    {"REDUCE_PROD", reduction<Kind::product>, kReducer},
    {"REDUCE_MAX", reduction<Kind::max>, kReducer, either},
    {"REDUCE_MIN", reduction<Kind::min>, kReducer, either},
    {"REDUCE_ANY", reduction<Kind::max>, kReducer},
    {"REDUCE_ALL", reduction<Kind::min>, kReducer},
    {"ARG_MAX", arg_extreme<Kind::argmax>, {40, "output_type"}, either},
    {"ARG_MIN", arg_extreme<Kind::argmin>, {57, "output_type"}, either},
    {"CUMSUM", cumsum, {102, "exclusive reverse"}},
    {"TOPK_V2", top_k, {}, either},
    {"SOFTMAX", soft_max, {9, "beta"}},
    {"LOG_SOFTMAX", log_softmax},
    {"L2_NORMALIZATION", l2_normalization, {12, "activation"}},
    {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalization, {13, "radius bias alpha beta"}},
    {"INSTANCE_NORM", instance_norm, {254, "epsilon activation"}},
    {"RMS_NORM", rms_norm, {250, "epsilon"}},
};

}  // namespace

Operators reduction_operators() { return kReductionTable; }

}  // namespace rabbet::tflite
