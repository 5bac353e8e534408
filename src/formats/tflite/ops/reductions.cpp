// Reductions, running sums and rankings.
#include <algorithm>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

Dims reduced_axes(const Call& call) { return call[0].rank() == 0 ? Dims() : call.integers(1); }

template <Reduce::Kind kind>
Results reduction(const Call& call) {
  return reduce(kind, call[0], reduced_axes(call), call.flag("keep_dims"));
}

// The sum of plain integers is taken wide, and the quotient is rounded toward zero.
Results mean(const Call& call) {
  const Value x = call[0];
  if (is_float(x.dtype())) return reduction<Reduce::Kind::mean>(call);
  const Value sum =
      reduce(Reduce::Kind::sum, cast(x, DType::i64), reduced_axes(call), call.flag("keep_dims"));
  const int64_t terms = x.size() / std::max<int64_t>(sum.size(), 1);
  return cast(sum / static_cast<double>(terms), x.dtype());
}

template <Reduce::Kind kind>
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
constexpr Options kReducer{27, "keep_dims"};

constexpr Operator kReductionsTable[] = {
    {"SUM", reduction<Reduce::Kind::sum>, kReducer},
    {"MEAN", mean, kReducer},
    {"REDUCE_PROD", reduction<Reduce::Kind::product>, kReducer},
    {"REDUCE_MAX", reduction<Reduce::Kind::max>, kReducer, Domain::either},
    {"REDUCE_MIN", reduction<Reduce::Kind::min>, kReducer, Domain::either},
    {"REDUCE_ANY", reduction<Reduce::Kind::max>, kReducer},
    {"REDUCE_ALL", reduction<Reduce::Kind::min>, kReducer},
    {"ARG_MAX", arg_extreme<Reduce::Kind::argmax>, {40, "output_type"}, Domain::either},
    {"ARG_MIN", arg_extreme<Reduce::Kind::argmin>, {57, "output_type"}, Domain::either},
    {"CUMSUM", cumsum, {102, "exclusive reverse"}},
    {"TOPK_V2", top_k, {}, Domain::either},
};

}  // namespace

const Operators kReductions = kReductionsTable;

}  // namespace rabbet::tflite
