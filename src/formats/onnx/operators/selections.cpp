// Operators whose results' shapes depend on the data. The host finds positions, and the graph
// gathers by them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/common/nms.h"
#include "formats/onnx/operators/shared.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

using Tensors = std::vector<Tensor>;

Tensor list_of(const Dims& numbers) {
  return from_integers(DType::i64, {std::ssize(numbers)}, numbers);
}

Tensors true_coordinates(Host&, std::span<const Tensor> in) {
  const std::span flags = in[0].as<const uint8_t>();
  const Shape& shape = in[0].shape();
  const int64_t found = std::ssize(flags) - std::count(flags.begin(), flags.end(), 0);
  const Tensor result(DType::i64, {std::ssize(shape), found});
  int64_t* column = result.as<int64_t>().data();
  for (int64_t position = 0; position < std::ssize(flags); ++position) {
    if (!flags[position]) continue;
    for (int64_t axis = std::ssize(shape) - 1, rest = position; axis >= 0; rest /= shape[axis--]) {
      column[axis * found] = rest % shape[axis];
    }
    ++column;
  }
  return {result};
}

Value nonzero_coordinates(Value x) {
  const Value flags = cast(x, DType::boolean);
  return x.builder().call(true_coordinates, {&flags, 1})[0];
}

Results nonzero(const Call& call) { return nonzero_coordinates(call[0]); }

Value selected_from(const Call& call) {
  return call.has("axis") ? call[0] : reshape(call[0], {call[0].size()});
}

Results compress(const Call& call) {
  expect_rank(call[1], 1, "the condition");
  return gather(selected_from(call), pick(nonzero_coordinates(call[1]), 0, 0),
                call.integer("axis", 0));
}

// For each distinct row its first position and its count, and for each row which one it is.
Tensors distinct_rows(const Tensor& rows, bool sorted) {
  const int64_t width = rows.shape()[1];
  const bool real = is_float(rows.dtype());
  const auto before = [&](int64_t a, int64_t b) {
    for (int64_t i = 0; i < width; ++i) {
      const Scalar x = element(rows, a * width + i), y = element(rows, b * width + i);
      if (real && std::isnan(x.real) != std::isnan(y.real)) return std::isnan(y.real);
      if (real ? x.real < y.real : x.whole < y.whole) return true;
      if (real ? y.real < x.real : y.whole < x.whole) return false;
    }
    return false;
  };
  std::map<int64_t, int64_t, decltype(before)> seen(before);  // From a first position to a rank.
  Dims firsts, inverse(rows.shape()[0]);
  for (int64_t row = 0; row < std::ssize(inverse); ++row)
    inverse[row] = seen.emplace(row, 0).first->first;
  for (const auto& [first, rank] : seen) firsts.push_back(first);
  if (!sorted) std::sort(firsts.begin(), firsts.end());
  for (int64_t rank = 0; rank < std::ssize(firsts); ++rank) seen[firsts[rank]] = rank;
  Dims counts(firsts.size());
  for (int64_t& entry : inverse) ++counts[entry = seen[entry]];
  return {list_of(firsts), list_of(inverse), list_of(counts)};
}

Results unique(const Call& call) {
  const Value x = selected_from(call);
  const int64_t axis = call.integer("axis", 0);
  const Value rows = flattened(move_axis(x, axis, 0), 1);
  const Values found = call.builder.call(
      [sorted = call.flag("sorted", true)](Host&, std::span<const Tensor> in) {
        return distinct_rows(in[0], sorted);
      },
      {&rows, 1});
  return {gather(x, found[0], axis), found[0], found[1], found[2]};
}

// Takes corners, scores and the three limits; gives rows of (batch, class, box).
Tensors suppress_each_class(Host&, std::span<const Tensor> in) {
  const Shape& shape = in[1].shape();
  const int64_t size = shape[2];
  Dims rows;
  for (int64_t batch = 0; batch < shape[0]; ++batch) {
    const std::span boxes(static_cast<const Box*>(in[0].data()) + batch * size, size);
    for (int64_t kind = 0; kind < shape[1]; ++kind) {
      const std::span scores =
          in[1].as<const float>().subspan((batch * shape[1] + kind) * size, size);
      for (const int64_t box : suppress(boxes, scores, in[2].as<int64_t>()[0], in[3].as<float>()[0],
                                        in[4].as<float>()[0])) {
        rows.insert(rows.end(), {batch, kind, box});
      }
    }
  }
  return {list_of(rows).reshaped({std::ssize(rows) / 3, 3})};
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
