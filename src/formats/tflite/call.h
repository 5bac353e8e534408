// What an operator sees of its node. Quantization is applied here, for all operators.
#pragma once

#include "formats/tflite/model.h"
#include "formats/tflite/schema_options.h"
#include "ir/value_ops.h"

namespace rabbet::tflite {

class Walker;

// A tensor as it is stored. Unless it is quantized, scale and zero are absent.
struct StoredValue {
  Value stored, scale, zero;

  Value real() const { return scale ? dequantize(stored, scale, zero) : stored; }
  // These move the integers, so that Dequantize stays beside the operator that reads it.
  StoredValue transposed(const Dims& order) const;
  StoredValue reshaped(const Extents& shape) const;
};

// `stored`, with the quantization of `tensor`. Integers of 32 bits or more are plain numbers.
StoredValue operand_of(const TensorDef& tensor, Value stored);
// Quantizes real numbers if `tensor` is quantized; otherwise the type must be right already.
Value store(const TensorDef& tensor, Value value);

// One node being lowered.
class Call {
 public:
  Call(Walker& walker, const SubgraphDef& graph, const NodeDef& node, std::vector<Value> operands);

  bool has(size_t i) const { return i < operands.size() && operands[i]; }
  // Operand i, in the operator's domain.
  Value operator[](size_t i) const { return stays_stored_ ? stored(i) : operand(i).real(); }
  Value stored(size_t i) const;
  StoredValue operand(size_t i) const { return operand_of(input(i), stored(i)); }
  // The first dynamic-range converters called their int8 weights uint8.
  StoredValue weights(size_t i) const;
  // Real numbers, also from wide integers: their scale counts in a bias, and in a conversion.
  Value scaled(size_t i) const;
  // An operand that decides a shape.
  Extents integers(size_t i) const { return need_extents(stored(i)); }
  Extent scalar(size_t i) const;
  // Gives a variable tensor its next value.
  void update(size_t i, Value value) const;
  template <class T>
  auto option(Option<T> field) const {
    return node.options[field];
  }

  const TensorDef& input(size_t i) const;
  const TensorDef& output(size_t i = 0) const;
  Builder& builder() const;
  const ModelDef& model() const { return *graph.model; }

  Walker& walker;
  const SubgraphDef& graph;
  const NodeDef& node;
  std::vector<Value> operands;  // As stored.

 private:
  bool stays_stored_;
};

Value activate(Value x, FusedActivation activation);
// Fails unless `x` has that rank.
Value of_rank(Value x, int64_t rank, std::string_view what = "the input");

struct Results : std::vector<Value> {
  using vector::vector;
  Results(Value value) : vector{value} {}
  Results(std::vector<Value> values) : vector(std::move(values)) {}
};

}  // namespace rabbet::tflite
