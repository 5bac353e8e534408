// Operators whose results' shapes depend on the data. The host finds positions, and the graph
// gathers by them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/budget.h"
#include "formats/onnx/ops/shared.h"
#include "ir/evaluate.h"
#include "ops/nms.h"
#include "ops/select.h"

namespace rabbet::onnx {
namespace {

using Tensors = std::vector<Tensor>;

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

// Takes corners, scores and the three limits; gives rows of (batch, class, box).
Tensors suppress_each_class(Host&, std::span<const Tensor> in) {
  const Shape& shape = in[1].shape();
  const int64_t size = shape[2];
  Dims rows;
  Charge listed;
  for (int64_t batch = 0; batch < shape[0]; ++batch) {
    const std::span boxes(static_cast<const Box*>(in[0].data()) + batch * size, size);
    for (int64_t kind = 0; kind < shape[1]; ++kind) {
      const std::span scores =
          in[1].as<const float>().subspan((batch * shape[1] + kind) * size, size);
      for (const int64_t box : suppress(boxes, scores, in[2].as<int64_t>()[0], in[3].as<float>()[0],
                                        in[4].as<float>()[0])) {
        rows.insert(rows.end(), {batch, kind, box});
      }
      listed = {};
      listed = charge(std::ssize(rows) * int64_t{sizeof(int64_t)});
    }
  }
  return {from_integers(DType::i64, {std::ssize(rows) / 3, 3}, rows)};
}

Results non_max_suppression(const Call& call) {
  Value boxes = cast(call[0], DType::f32);
  const Value scores = cast(call[1], DType::f32);
  expect_rank(scores, 3, "the scores");
  if (boxes.shape() != Shape{scores.dim(0), scores.dim(2), 4}) {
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
  const Values operands{boxes, scores, limit(2, DType::i64, 0), limit(3, DType::f32, 0),
                        limit(4, DType::f32, -std::numeric_limits<double>::infinity())};
  return call.builder.call(suppress_each_class, operands);
}

constexpr Operator kSelectionsTable[] = {
    {"Compress", compress, 2, "axis"},
    {"NonMaxSuppression", non_max_suppression, 5, "center_point_box"},
    {"NonZero", nonzero, 1},
    {"Unique", unique, 1, "axis sorted"},
};

}  // namespace

const Family kSelections = kSelectionsTable;

}  // namespace rabbet::onnx
