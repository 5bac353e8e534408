// What classifiers and regressors do before and after their own formulas. Where the standard is
// silent, this follows ONNX Runtime, against which exporters are tested.
#pragma once

#include "formats/onnx/operators.h"

namespace rabbet::onnx {

// In the order of TreeEnsemble's codes.
enum class PostTransform : uint8_t { none, softmax, logistic, softmax_zero, probit };
PostTransform post_transform_of(const NodeAttributes& node);

// [N,F], of which one row may come as a vector.
Value as_rows(Value x);

// scores[N,K]. One column alone takes only `probit`.
Value transformed(Value scores, PostTransform transform);
// From the second class's score s[N,1] to the scores of both: 1 - s and s if it is a
// probability, and otherwise -s and s.
Value for_both_classes(Value score, PostTransform transform, bool is_probability);

// Empty if the node has no such list.
Constant constant_list(const NodeAttributes& node, std::initializer_list<std::string_view> names,
                       StringTable& strings);
// The same, where one is required.
Constant required_list(const NodeAttributes& node, std::initializer_list<std::string_view> names,
                       StringTable& strings);
Constant class_labels(const NodeAttributes& node, StringTable& strings);

// [N]: the first of the labels with the highest of scores[N,K].
Value best_label(const Constant& labels, Value scores);
// [N]: the second of two labels where is_second[N,1], and else the first.
Value either_label(const Constant& labels, Value is_second);

}  // namespace rabbet::onnx
