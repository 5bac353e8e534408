// Reductions, running sums, rankings and the determinant.
#include <limits>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/determinant.h"

namespace rabbet::onnx {
namespace {

Dims reduced_axes(const Call& call) {
  Dims axes = call.integers("axes", 1);
  return axes.empty() && !call.flag("noop_with_empty_axes") ? iota(call[0].rank()) : axes;
}

Value reduced(const Call& call, Reduce::Kind kind, Value x) {
  return reduce(kind, x, reduced_axes(call), call.flag("keepdims", true));
}

template <Reduce::Kind kind>
Results plain_reduction(const Call& call) {
  return reduced(call, kind, call[0]);
}

// Integers take logarithms and roots in double precision, and halves must not overflow on the way.
Value real_operand(const Call& call) {
  return is_float(call[0].dtype()) ? widened(call[0]) : cast(call[0], DType::f64);
}

Results l1(const Call& call) { return reduced(call, Reduce::Kind::sum, abs(call[0])); }
Results sum_square(const Call& call) { return reduced(call, Reduce::Kind::sum, call[0] * call[0]); }

Results l2(const Call& call) {
  const Value x = real_operand(call);
  return cast(sqrt(reduced(call, Reduce::Kind::sum, x * x)), call[0].dtype());
}

Results log_sum(const Call& call) {
  return cast(log(reduced(call, Reduce::Kind::sum, real_operand(call))), call[0].dtype());
}

Results log_sum_exp(const Call& call) {
  const Value x = real_operand(call), top = reduce(Reduce::Kind::max, x, reduced_axes(call));
  const Value shift = where(abs(top) < std::numeric_limits<double>::infinity(), top, 0);
  const Value result = log(reduced(call, Reduce::Kind::sum, exp(x - shift)));
  return cast(result + reshape(shift, result.shape()), call[0].dtype());
}

template <Reduce::Kind kind>
Results position_of(const Call& call) {
  const int64_t axis = normal_axis(call.integer("axis", 0), call[0].rank());
  const Value found = emit(Reduce{kind, {axis}, call.flag("select_last_index")}, {call[0]});
  return call.flag("keepdims", true) ? found : squeeze(found, axis);
}

template <bool product>
Results running_total(const Call& call) {
  const int64_t axis = normal_axis(call.need_integer(1), call[0].rank());
  return emit(Prefix{axis, product, call.flag("exclusive"), call.flag("reverse")}, {call[0]});
}

Results determinants(const Call& call) { return determinant(call[0]); }

Results top_k(const Call& call) {
  const Value x = call[0];
  const TopK op{normal_axis(call.integer("axis", -1), x.rank()),
                call.opset < 10 ? Extent(call.integer("k")) : call.need_integer(1),
                call.flag("largest", true)};
  return call.builder.add(op, {&x, 1});
}

constexpr const char* kReduce = "axes keepdims noop_with_empty_axes";
constexpr Operator kReductionsTable[] = {
    {"ArgMax", position_of<Reduce::Kind::argmax>, 1, "axis keepdims select_last_index"},
    {"ArgMin", position_of<Reduce::Kind::argmin>, 1, "axis keepdims select_last_index"},
    {"CumProd", running_total<true>, 2, "exclusive reverse"},
    {"CumSum", running_total<false>, 2, "exclusive reverse"},
    {"Det", determinants, 1},
    {"ReduceL1", l1, 2, kReduce},
    {"ReduceL2", l2, 2, kReduce},
    {"ReduceLogSum", log_sum, 2, kReduce},
    {"ReduceLogSumExp", log_sum_exp, 2, kReduce},
    {"ReduceMax", plain_reduction<Reduce::Kind::max>, 2, kReduce},
    {"ReduceMean", plain_reduction<Reduce::Kind::mean>, 2, kReduce},
    {"ReduceMin", plain_reduction<Reduce::Kind::min>, 2, kReduce},
    {"ReduceProd", plain_reduction<Reduce::Kind::product>, 2, kReduce},
    {"ReduceSum", plain_reduction<Reduce::Kind::sum>, 2, kReduce},
    {"ReduceSumSquare", sum_square, 2, kReduce},
    {"TopK", top_k, 2, "axis k largest sorted"},
};

}  // namespace

const Operators kReductions = kReductionsTable;

}  // namespace rabbet::onnx
