// Operators that prepare columns of numbers.
#include <cmath>

#include "formats/onnx/ml/scores.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/indexing.h"

namespace rabbet::onnx {
namespace {

Results extract_features(const Call& call) {
  const Value x = call[0], columns = reshape(call[1], {call[1].size()});
  return gather(x.rank() == 1 ? unsqueeze(x, 0) : x, unwrapped(columns, x.dim(-1)), -1);
}

Results binarize(const Call& call) {
  return cast(widened(call[0]) > call.real("threshold", 0), call[0].dtype());
}

// Each input is cut or filled with zeros to its declared width.
Results join_features(const Call& call) {
  const Dims& widths = call.integers("inputdimensions");
  expect_size(std::ssize(widths), static_cast<int64_t>(call.size()), "inputdimensions");
  Values parts = call.tensors();
  for (size_t i = 0; i < parts.size(); ++i) {
    const Value x = cast(flattened(parts[i], parts[i].rank() > 1 ? 1 : 0), DType::f32);
    parts[i] = pad(x, {0, 0}, {0, widths[i] - x.dim(1)});
  }
  return concat(parts, 1);
}

// One for all features, or one for each.
Value for_features(Value list, Value x, std::string_view name) {
  if (list.size() == 1) return reshape(list, {});
  expect_size(list.size(), x.dim(-1), name);
  return list;
}

Results impute(const Call& call) {
  const Value x = call[0];
  if (!is_float(x.dtype())) {
    const Value fill = integers(call.builder, call.integers("imputed_value_int64s"), x.dtype());
    const Value missing =
        integer_scalar(call.builder, call.integer("replaced_value_int64", 0), x.dtype());
    return where(equal(x, missing), for_features(fill, x, "imputed_value_int64s"), x);
  }
  const Value fill = reals(call.builder, call.reals("imputed_value_floats"), x.dtype());
  const double missing = call.real("replaced_value_float", 0);
  return where(std::isnan(missing) ? not_equal(x, x) : equal(x, missing),
               for_features(fill, x, "imputed_value_floats"), x);
}

Results normalize_rows(const Call& call) {
  const std::string_view kind = call.choice("norm", {"MAX", "L1", "L2"});
  const Value x = cast(call[0], DType::f32);
  const Value length = kind == "MAX"  ? reduce(Reduce::Kind::max, x, {-1})
                       : kind == "L1" ? sum(abs(x), {-1})
                                      : sqrt(sum(x * x, {-1}));
  return x / where(equal(length, 0), 1, length);
}

Results scale_features(const Call& call) {
  const Value x = widened(call[0]);
  const auto list = [&](std::string_view name) {
    return for_features(reals(call.builder, call.reals(name), x.dtype()), x, name);
  };
  return cast((x - list("offset")) * list("scale"), DType::f32);
}

constexpr Operator kFeaturesTable[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", extract_features, 2},
    {"ai.onnx.ml.Binarizer", binarize, 1, "threshold"},
    {"ai.onnx.ml.FeatureVectorizer", join_features, kVariadic, "inputdimensions"},
    {"ai.onnx.ml.Imputer", impute, 1,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"ai.onnx.ml.Normalizer", normalize_rows, 1, "norm"},
    {"ai.onnx.ml.Scaler", scale_features, 1, "offset scale"},
};

}  // namespace

const Operators kFeatures = kFeaturesTable;

}  // namespace rabbet::onnx
