// Support vector machines, laid out as LIBSVM has them, and distances between rows.
#include "formats/onnx/ml/scores.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/pairwise.h"

namespace rabbet::onnx {
namespace {

struct SupportVectors {
  SupportVectors(const NodeAttributes& node, StringTable& strings)
      : vectors(constant_list(node, {"support_vectors"}, strings)),
        coefficients(required_list(node, {"coefficients"}, strings)),
        rho(required_list(node, {"rho"}, strings)),
        kernel(node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})),
        parameters(node.reals("kernel_params")) {
    if (parameters.empty()) parameters.resize(3);
    expect_size(std::ssize(parameters), 3, "kernel_params");
  }

  // float32 [N,count]: the kernel of each row with each of the vectors.
  Value similarities(Value x, Extent count) const {
    const Value all = x.builder().constant(vectors);
    expect_size(all.size(), checked_mul(count, x.dim(1)), "support_vectors");
    const Value rows = reshape(all, {count, x.dim(1)});
    const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
    if (kernel == "RBF") return exp(cast(squared_distances(x, rows), DType::f32) * -gamma);
    const Value products = matmul(x, transposed(rows));
    if (kernel == "LINEAR") return products;
    const Value inner = products * gamma + offset;
    return kernel == "POLY" ? map(Opcode::pow, {inner, degree}) : tanh(inner);
  }

  // One score for each of so many rows of coefficients. Without vectors, those weigh the features.
  Value weighed(Value x, int64_t rows) const {
    const Value weights = reshape(x.builder().constant(coefficients), {rows, -1});
    const Value terms = vectors ? similarities(x, weights.dim(1)) : x;
    return matmul(terms, transposed(weights)) + pick(x.builder().constant(rho), 0, 0);
  }

  Constant vectors, coefficients, rho;
  std::string_view kernel;
  std::vector<double> parameters;
};

struct PairwiseClassifier {
  Results operator()(const Call& call) const {
    const Value x = cast(as_rows(call[0]), DType::f32);
    const int64_t classes = labels.type().size();
    if (!machine.vectors) {
      const Value scores = machine.weighed(x, classes);
      return {best_label(labels, scores), transformed(scores, transform)};
    }
    const Value decisions = decide(x, classes);
    const Value label = best_label(labels, count_votes(decisions, classes));
    if (slopes) {
      constexpr double kLeastChance = 1e-7;
      const Value chances =
          sigmoid(-(decisions * call.builder.constant(slopes) + call.builder.constant(offsets)));
      return {label, transformed(coupled_probabilities(
                                     clamp(chances, kLeastChance, 1 - kLeastChance), classes),
                                 transform)};
    }
    if (classes > 2) return {label, transformed(decisions, transform)};
    return {label, for_both_classes(decisions, transform, transform != PostTransform::none)};
  }

  // Of terms[N,classes * (classes - 1)], those that class i has against j and j against i.
  struct Sides {
    explicit Sides(int64_t classes) {
      for (int64_t i = 0; i < classes; ++i) {
        for (int64_t j = i + 1; j < classes; ++j) {
          first.push_back(i * (classes - 1) + j - 1);
          second.push_back(j * (classes - 1) + i);
        }
      }
    }
    Dims first, second;
  };

  // [N,pairs], positive where the first class of a pair wins.
  Value decide(Value x, int64_t classes) const {
    Builder& builder = x.builder();
    expect_size(std::ssize(counts), classes, "vectors_per_class");
    expect_size(machine.rho.type().size(), classes * (classes - 1) / 2, "rho");
    const Value weights = reshape(builder.constant(machine.coefficients), {classes - 1, -1});
    const Values kernels = split_into(machine.similarities(x, weights.dim(1)), 1, counts);
    Values terms = split_into(transposed(weights), 0, counts);
    for (size_t i = 0; i < terms.size(); ++i) terms[i] = matmul(kernels[i], terms[i]);
    const Value all = concat(terms, 1);
    const Sides sides(classes);
    return gather(all, integers(builder, sides.first), 1) +
           gather(all, integers(builder, sides.second), 1) + builder.constant(machine.rho);
  }

  static Value count_votes(Value decisions, int64_t classes) {
    const Value wins = cast(decisions > 0, DType::f32);
    Sides sides(classes);
    sides.first.insert(sides.first.end(), sides.second.begin(), sides.second.end());
    const Value by_class =
        gather(concat({wins, 1 - wins}, 1), integers(wins.builder(), inverse(sides.first)), 1);
    return sum(reshape(by_class, {wins.dim(0), classes, classes - 1}), {2}, false);
  }

  SupportVectors machine;
  Constant labels, slopes, offsets;
  Dims counts;
  PostTransform transform;
};

PreparedLowering svm_classifier(const NodeAttributes& node, StringTable& strings) {
  expect_size(std::ssize(node.reals("prob_b")), std::ssize(node.reals("prob_a")), "prob_b");
  return PairwiseClassifier{{node, strings},
                            class_labels(node, strings),
                            constant_list(node, {"prob_a"}, strings),
                            constant_list(node, {"prob_b"}, strings),
                            node.integers("vectors_per_class"),
                            post_transform_of(node)};
}

PreparedLowering svm_regressor(const NodeAttributes& node, StringTable& strings) {
  SupportVectors machine(node, strings);
  if (node.integer("n_supports", 0) == 0) machine.vectors = {};
  return [machine, one_class = node.flag("one_class")](const Call& call) {
    const Value score = machine.weighed(cast(as_rows(call[0]), DType::f32), 1);
    return one_class ? where(score > 0, 1, -1) : score;
  };
}

Results distances(const Call& call) {
  const bool is_squared = call.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  const Value squares = cast(squared_distances(call[0], call[1]), call[0].dtype());
  return is_squared ? squares : sqrt(squares);
}

constexpr Operator kSupportVectorsTable[] = {
    {"ai.onnx.ml.SVMClassifier", nullptr, 1,
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform "
     "prob_a prob_b rho support_vectors vectors_per_class",
     svm_classifier},
    {"ai.onnx.ml.SVMRegressor", nullptr, 1,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho "
     "support_vectors",
     svm_regressor},
    {"com.microsoft.CDist", distances, 2, "metric"},
};

}  // namespace

const Operators kSupportVectors = kSupportVectorsTable;

}  // namespace rabbet::onnx
