// Reductions, running sums and rankings.
#include <algorithm>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

Dims reduced_axes(const Call& call) {
  return call[0].rank() == 0 ? Dims() : Dims(call.integers(1));
}

template <Reduce::Kind kind>
Results reduction(const Call& call) {
  return reduce(kind, call[0], reduced_axes(call), call.option(kReducerOptions.keep_dims));
}

// The sum of plain integers is taken wide, and the quotient is rounded toward zero.
Results mean(const Call& call) {
  const Value x = call[0];
  if (is_float(x.dtype())) return reduction<Reduce::Kind::mean>(call);
  const Value sum = reduce(Reduce::Kind::sum, cast(x, DType::i64), reduced_axes(call),
                           call.option(kReducerOptions.keep_dims));
  const Extent terms = x.size() / std::max<Extent>(sum.size(), 1);
  return cast(sum / terms, x.dtype());
}

template <Reduce::Kind kind>
Results arg_extreme(const Call& call) {
  return cast(reduce(kind, call[0], {call.scalar(1)}, false), call.output().type.dtype);
}

Results cumsum(const Call& call) {
  return emit(Prefix{.axis = normal_axis(call.scalar(1), call[0].rank()),
                     .exclusive = call.option(kCumsumOptions.exclusive),
                     .reverse = call.option(kCumsumOptions.reverse)},
              {call[0]});
}

Results top_k(const Call& call) {
  const Value x = call[0];
  const auto top = call.builder().add(TopK{normal_axis(-1, x.rank()), call.scalar(1)}, {&x, 1});
  return {top[0], cast(top[1], call.output(1).type.dtype)};
}

constexpr Operator kReductionsTable[] = {
    {"SUM", 74, reduction<Reduce::Kind::sum>, &kReducerOptions},
    {"MEAN", 40, mean, &kReducerOptions},
    {"REDUCE_PROD", 81, reduction<Reduce::Kind::product>, &kReducerOptions},
    {"REDUCE_MAX", 82, reduction<Reduce::Kind::max>, &kReducerOptions, Domain::either},
    {"REDUCE_MIN", 89, reduction<Reduce::Kind::min>, &kReducerOptions, Domain::either},
    {"REDUCE_ANY", 91, reduction<Reduce::Kind::max>, &kReducerOptions},
    {"REDUCE_ALL", 140, reduction<Reduce::Kind::min>, &kReducerOptions},
    {"ARG_MAX", 56, arg_extreme<Reduce::Kind::argmax>, &kArgMaxOptions, Domain::either},
    {"ARG_MIN", 79, arg_extreme<Reduce::Kind::argmin>, &kArgMinOptions, Domain::either},
    {"CUMSUM", 128, cumsum, &kCumsumOptions},
    {"TOPK_V2", 48, top_k, nullptr, Domain::either},
};

}  // namespace

const Operators kReductions = kReductionsTable;

}  // namespace rabbet::tflite
