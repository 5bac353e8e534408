#include "formats/tflite/call.h"

#include <algorithm>

#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"
#include "ops/quantized.h"

namespace rabbet::tflite {
namespace {

std::vector<const TensorDef*> tensors_of(const SubgraphDef& graph, const NodeDef& node) {
  std::vector<const TensorDef*> tensors;
  for (const Dims* list : {&node.inputs, &node.outputs}) {
    for (const int64_t index : *list) {
      if (index >= 0) tensors.push_back(&graph.tensors[index]);
    }
  }
  return tensors;
}

bool quantized_alike(std::span<const TensorDef* const> tensors) {
  const TensorDef* first = nullptr;
  for (const TensorDef* tensor : tensors) {
    if (is_float(tensor->type.dtype) || tensor->quantization.scales.size() > 1) return false;
    if (!tensor->is_quantized()) continue;
    if (!first) first = tensor;
    if (tensor->scale.key() != first->scale.key() || tensor->zero.key() != first->zero.key()) {
      return false;
    }
  }
  return true;
}

// Whether an operator of that domain gets the stored integers.
bool stays_stored(Domain domain, std::span<const TensorDef* const> tensors) {
  if (domain == Domain::stored || domain == Domain::special) return true;
  if (domain == Domain::either && quantized_alike(tensors)) return true;
  const auto unscaled = std::ranges::find_if(tensors, &TensorDef::lacks_scale);
  if (unscaled == tensors.end()) return false;
  // A constant of zeros keeps its scale of zero.
  const auto is_real = [](const TensorDef* tensor) {
    return is_float(tensor->type.dtype) ||
           (tensor->is_quantized() && tensor->quantization.scales != std::vector{0.0F});
  };
  if (domain == Domain::real || std::ranges::any_of(tensors, is_real))
    fail("tensor '{}': its scale is zero; a scale must be positive", (*unscaled)->name);
  return true;
}

}  // namespace

StoredValue StoredValue::transposed(const Dims& order) const {
  const auto turn = [&](Value x) { return x && x.rank() > 0 ? transpose(x, order) : x; };
  return {transpose(stored, order), turn(scale), turn(zero)};
}

StoredValue StoredValue::reshaped(const Extents& shape) const {
  if (shape == stored.shape()) return *this;
  if (scale && (scale.rank() > 0 || zero.rank() > 0)) return {reshape(real(), shape)};
  return {reshape(stored, shape), scale, zero};
}

StoredValue operand_of(const TensorDef& tensor, Value stored) {
  if (!tensor.is_quantized()) return {stored};
  Builder& builder = stored.builder();
  const Value scale = builder.constant(tensor.scale), zero = builder.constant(tensor.zero);
  if (tensor.block_size == 0) return {stored, scale, zero};
  return {by_blocks(dequantize, stored, cast(scale, DType::f32), zero, -1, tensor.block_size)};
}

Value store(const TensorDef& tensor, Value value) {
  const DType dtype = tensor.type.dtype;
  if (value.dtype() == dtype) return value;
  if (is_float(value.dtype()) && is_float(dtype)) return cast(value, dtype);
  if (!is_float(value.dtype()) || !tensor.scale) {
    fail("'{}' is declared as {}{}, but the result is {}", tensor.name, name_of(dtype),
         is_float(value.dtype()) ? " with no scale" : "", name_of(value.dtype()));
  }
  Builder& builder = value.builder();
  return quantize(cast(value, DType::f32), builder.constant(tensor.scale),
                  builder.constant(tensor.zero));
}

Call::Call(Walker& walker, const SubgraphDef& graph, const NodeDef& node,
           std::vector<Value> operands)
    : walker(walker),
      graph(graph),
      node(node),
      operands(std::move(operands)),
      stays_stored_(stays_stored(node.op->domain, tensors_of(graph, node))) {}

const TensorDef& Call::input(size_t i) const {
  if (!has(i)) fail("input {} is missing", i);
  return graph.tensors[node.inputs[i]];
}

const TensorDef& Call::output(size_t i) const {
  if (i >= node.outputs.size()) fail("output {} is missing", i);
  return graph.tensors[node.outputs[i]];
}

Builder& Call::builder() const { return walker.builder; }

Value Call::stored(size_t i) const {
  if (!has(i)) fail("input {} is missing", i);
  return operands[i];
}

StoredValue Call::weights(size_t i) const {
  const StoredValue w = operand(i);
  const bool is_mistyped =
      w.stored.dtype() == DType::u8 && w.scale && !input(0).is_quantized() &&
      is_float(output().type.dtype) &&
      std::ranges::all_of(input(i).quantization.zero_points, std::logical_not());
  return is_mistyped ? StoredValue{bitcast(w.stored, DType::i8), w.scale, cast(w.zero, DType::i8)}
                     : w;
}

Value Call::scaled(size_t i) const {
  const TensorDef& tensor = input(i);
  if (!tensor.scale || tensor.is_quantized()) return operand(i).real();
  return dequantize(stored(i), builder().constant(tensor.scale), builder().constant(tensor.zero));
}

Extent Call::scalar(size_t i) const {
  const Extents values = integers(i);
  if (values.size() != 1) fail("input {} must hold one number, but holds {}", i, values.size());
  return values[0];
}

void Call::update(size_t i, Value value) const {
  const TensorDef& tensor = input(i);
  if (tensor.variable < 0) fail("'{}' holds state, but is not a variable tensor", tensor.name);
  walker.state[tensor.variable] = reshape(store(tensor, value), stored(i).shape());
}

Value activate(Value x, FusedActivation activation) {
  switch (activation) {
    case FusedActivation::none:
      return x;
    case FusedActivation::relu:
      return maximum(x, 0);
    case FusedActivation::relu_n1_to_1:
      return clamp(x, -1, 1);
    case FusedActivation::relu6:
      return clamp(x, 0, 6);
    case FusedActivation::tanh:
      return tanh(x);
    default:
      refuse("the fused activation {} is not supported", static_cast<int>(activation));
  }
}

Value of_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() != rank) fail("{} must have {} axes, but is {}", what, rank, text(x.type()));
  return x;
}

}  // namespace rabbet::tflite
