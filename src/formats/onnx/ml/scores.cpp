#include "formats/onnx/ml/scores.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// Winitzki's approximation of sqrt(2) erfinv(2p - 1).
Value probit(Value p) {
  constexpr double kA = 0.147;
  const Value x = p * 2 - 1, logarithm = log((1 - x) * (1 + x));
  const Value middle = logarithm / 2 + 2 / (std::numbers::pi * kA);
  return map(Opcode::sign, x) *
         sqrt(maximum(sqrt(middle * middle - logarithm / kA) - middle, 0) * 2);
}

// Scores of about 0 stay 0.
Value softmax_of_nonzero(Value scores) {
  constexpr double kAboutZero = 1e-7;
  return softmax(where(abs(scores) <= kAboutZero, -HUGE_VAL, scores), 1);
}

}  // namespace

PostTransform post_transform_of(const NodeAttributes& node) {
  using T = PostTransform;
  return node.choice<T>("post_transform", {{"NONE", T::none},
                                           {"SOFTMAX", T::softmax},
                                           {"LOGISTIC", T::logistic},
                                           {"SOFTMAX_ZERO", T::softmax_zero},
                                           {"PROBIT", T::probit}});
}

Value as_rows(Value x) {
  if (x.rank() == 1) return unsqueeze(x, 0);
  expect_rank(x, 2, "the input");
  return x;
}

Value transformed(Value scores, PostTransform transform) {
  if (transform == PostTransform::probit) return probit(scores);
  if (transform == PostTransform::none || scores.dim(1) == 1) return scores;
  if (transform == PostTransform::logistic) return sigmoid(scores);
  return transform == PostTransform::softmax ? softmax(scores, 1) : softmax_of_nonzero(scores);
}

Value for_both_classes(Value score, PostTransform transform, bool is_probability) {
  const auto pair = [&](double first, double second) {
    return reals(score.builder(), {{first, second}}, score.dtype());
  };
  if (transform == PostTransform::probit)
    refuse("'PROBIT' has no meaning for two classes with one score");
  const Value both = score * pair(-1, 1);
  if (transform == PostTransform::logistic) return sigmoid(both);
  return is_probability ? both + pair(1, 0) : both;
}

Constant constant_list(const NodeAttributes& node, std::initializer_list<std::string_view> names,
                       StringTable& strings) {
  const Tensor list = node.list(names, strings);
  return list.size() > 0 ? Constant::of(list) : Constant();
}

Constant required_list(const NodeAttributes& node, std::initializer_list<std::string_view> names,
                       StringTable& strings) {
  Constant list = constant_list(node, names, strings);
  if (!list) fail("attribute '{}' is missing or empty", *names.begin());
  return list;
}

Constant class_labels(const NodeAttributes& node, StringTable& strings) {
  return required_list(node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"},
                       strings);
}

Value best_label(const Constant& labels, Value scores) {
  expect_size(labels.type().size(), scores.dim(1), "classlabels");
  return gather(scores.builder().constant(labels), reduce(Reduce::Kind::argmax, scores, {1}, false),
                0);
}

Value either_label(const Constant& labels, Value is_second) {
  expect_size(labels.type().size(), 2, "classlabels");
  return gather(is_second.builder().constant(labels), cast(squeeze(is_second, 1), DType::i32), 0);
}

}  // namespace rabbet::onnx
