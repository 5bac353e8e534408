// Operators whose results' shapes depend on the data.
#include <limits>

#include "formats/onnx/operators.h"
#include "ops/checks.h"
#include "ops/nms.h"
#include "ops/select.h"

namespace rabbet::onnx {
namespace {

Results nonzero(const Call& call) { return nonzero_coordinates(call[0], false); }

Value selected_from(const Call& call) {
  return call.has("axis") ? call[0] : reshape(call[0], {call[0].size()});
}

Results compress(const Call& call) {
  expect_rank(call[1], 1, "the condition");
  return gather(selected_from(call), pick(nonzero_coordinates(call[1], false), 0, 0),
                call.integer("axis", 0));
}

Results unique(const Call& call) {
  const Value x = selected_from(call);
  const int64_t axis = call.integer("axis", 0);
  const DistinctSlices found = distinct(x, axis, call.flag("sorted", true));
  return {found.values, found.firsts, found.inverse, found.counts};
}

Results unique_in_order(const Call& call) {
  expect_rank(call[0], 1, "the input");
  const DistinctSlices found = distinct(call[0], 0, false);
  return {found.values, found.inverse, found.counts};
}

Results non_max_suppression(const Call& call) {
  Value boxes = cast(call[0], DType::f32);
  const Value scores = cast(call[1], DType::f32);
  expect_rank(scores, 3, "the scores");
  if (boxes.shape() != Extents{scores.dim(0), scores.dim(2), 4}) {
    fail("boxes of {} do not go with scores of {}", text(boxes.shape()), text(scores.shape()));
  }
  if (call.flag("center_point_box")) {
    const Value center = slice(boxes, 2, 0, 2), half = slice(boxes, 2, 2, 2) / 2;
    boxes = concat({center - half, center + half}, 2);
  }
  const auto limit = [&](size_t input, DType dtype, double fallback) {
    const Value given = call.optional(input);
    return given && given.size() > 0 ? reshape(cast(given, dtype), {})
                                     : full(call.builder, dtype, {}, fallback);
  };
  const Value max_kept = limit(2, DType::i64, 0), max_overlap = limit(3, DType::f32, 0);
  const Value min_score = limit(4, DType::f32, -std::numeric_limits<double>::infinity());
  return suppress_each_class(boxes, scores, max_kept, max_overlap, min_score);
}

constexpr Operator kSelectionsTable[] = {
    {"Compress", compress, 2, "axis"},
    {"NonMaxSuppression", non_max_suppression, 5, "center_point_box"},
    {"NonZero", nonzero, 1},
    {"Unique", unique, 1, "axis sorted"},
    {"com.microsoft.Unique", unique_in_order, 1},
};

}  // namespace

const Operators kSelections = kSelectionsTable;

}  // namespace rabbet::onnx
