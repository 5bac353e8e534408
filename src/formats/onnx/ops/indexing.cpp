// Operators that read or write at positions that the data gives.
#include "ops/indexing.h"
#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"

namespace rabbet::onnx {
namespace {

Scatter::Kind scatter_kind(const Call& call) {
  using enum Scatter::Kind;
  return call.choice<Scatter::Kind>(
      "reduction", {{"none", replace}, {"add", add}, {"mul", mul}, {"max", max}, {"min", min}});
}

Results gather_slices(const Call& call) {
  return gather(call[0], call[1], call.integer("axis", 0));
}

Results gather_each(const Call& call) {
  return gather_elements(call[0], call[1], call.integer("axis", 0));
}

Results gather_points(const Call& call) {
  return gather_nd(call[0], call[1], call.integer("batch_dims", 0));
}

Results scatter_each(const Call& call) {
  return scatter_elements(call[0], call[1], call[2], call.integer("axis", 0), scatter_kind(call));
}

Results scatter_points(const Call& call) {
  return scatter_nd(call[0], call[1], call[2], scatter_kind(call));
}

Results tensor_scatter(const Call& call) {
  const Value cache = call[0], update = call[1];
  const int64_t axis = normal_axis(call.integer("axis", -2), cache.rank());
  const Value starts =
      along(call.optional(2) ? call[2] : full(call.builder, DType::i64, {1}, 0), 0, axis + 1);
  if (call.choice("mode", {"linear", "circular"}) == "linear")
    return write_run(cache, update, starts);
  const Value places = starts + positions(call.builder, update.dim(axis));
  return write_rows(cache, update, map(Opcode::mod, {places, cache.dim(axis)}));
}

Results one_hot(const Call& call) {
  const Extent depth = call.need_integer(1);
  const int64_t rank = call[0].rank() + 1;
  const int64_t axis = normal_axis(call.integer("axis", -1), rank);
  Value hot = unsqueeze(cast(call[0], DType::i64), axis);
  if (call.opset >= 11) hot = where(hot < 0, hot + depth, hot);
  const Value values = reshape(call[2], {2});
  return where(is_hot(hot, depth, axis), pick(values, 0, 1), pick(values, 0, 0));
}

Results triangle(const Call& call) {
  const Value x = call[0];
  const Value k = call.optional(1) ? reshape(call[1], {}) : integer_scalar(call.builder, 0);
  const Value diagonal =
      positions(call.builder, x.dim(-1), 1, 2) - positions(call.builder, x.dim(-2), 0, 2);
  return where(call.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

Results reverse_sequence(const Call& call) {
  return rabbet::reverse_sequence(call[0], call[1], call.integer("batch_axis", 1),
                                  call.integer("time_axis", 0));
}

constexpr Operator kIndexingTable[] = {
    {"Gather", gather_slices, 2, "axis"},
    {"GatherElements", gather_each, 2, "axis"},
    {"GatherND", gather_points, 2, "batch_dims"},
    {"OneHot", one_hot, 3, "axis"},
    {"ReverseSequence", reverse_sequence, 2, "batch_axis time_axis"},
    {"Scatter", scatter_each, 3, "axis"},
    {"ScatterElements", scatter_each, 3, "axis reduction"},
    {"ScatterND", scatter_points, 3, "reduction"},
    {"TensorScatter", tensor_scatter, 3, "axis mode"},
    {"Trilu", triangle, 2, "upper"},
    {"com.microsoft.Trilu", triangle, 2, "upper"},
};

}  // namespace

const Operators kIndexing = kIndexingTable;

}  // namespace rabbet::onnx
