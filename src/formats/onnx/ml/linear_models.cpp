// Linear classifiers and regressors.
#include "formats/onnx/ml/scores.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

struct LinearScores {
  LinearScores(const NodeAttributes& node, StringTable& strings)
      : coefficients(required_list(node, {"coefficients"}, strings)),
        intercepts(constant_list(node, {"intercepts"}, strings)),
        transform(post_transform_of(node)) {}

  // float32 [N,rows of coefficients]
  Value operator()(Value x) const {
    x = cast(as_rows(x), DType::f32);
    const Value all = x.builder().constant(coefficients);
    if (x.dim(1) == 0 || all.size() % x.dim(1) != 0)
      fail("{} coefficients do not fit an input of {} features", all.size(), x.dim(1));
    const Value scores = matmul(x, transposed(reshape(all, {-1, x.dim(1)})));
    if (!intercepts) return scores;
    expect_size(all.size(), intercepts.type().size() * x.dim(1), "coefficients");
    return scores + x.builder().constant(intercepts);
  }

  Constant coefficients, intercepts;
  PostTransform transform;
};

PreparedLowering linear_classifier(const NodeAttributes& node, StringTable& strings) {
  return [model = LinearScores(node, strings),
          labels = class_labels(node, strings)](const Call& call) -> Results {
    const Value scores = model(call[0]);
    if (scores.dim(1) == 1 && labels.type().size() == 2)
      return {either_label(labels, scores > 0), for_both_classes(scores, model.transform, true)};
    return {best_label(labels, scores), transformed(scores, model.transform)};
  };
}

PreparedLowering linear_regressor(const NodeAttributes& node, StringTable& strings) {
  return [model = LinearScores(node, strings),
          targets = node.integer("targets", 1)](const Call& call) {
    const Value scores = model(call[0]);
    expect_size(scores.dim(1), targets, "the rows of coefficients");
    return transformed(scores, model.transform);
  };
}

constexpr Operator kLinearModelsTable[] = {
    {"ai.onnx.ml.LinearClassifier", nullptr, 1,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
     linear_classifier},
    {"ai.onnx.ml.LinearRegressor", nullptr, 1, "coefficients intercepts post_transform targets",
     linear_regressor},
};

}  // namespace

const Operators kLinearModels = kLinearModelsTable;

}  // namespace rabbet::onnx
