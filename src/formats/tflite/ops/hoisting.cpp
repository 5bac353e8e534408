#include "formats/tflite/ops/hoisting.h"

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// The products of all turns are held at once, so they may be only so many times as large as x.
constexpr int64_t kMostWidening = 32;

bool holds_floats(const TensorDef& tensor) {
  return tensor.type.dtype == DType::f32 && tensor.kind == TensorDef::Kind::plain &&
         tensor.variable < 0;
}

// The last node that reads `tensor`, if it has those options and turns it into floats of its own.
const NodeDef* reader_with(const OptionsTable& options, const SubgraphDef& body,
                           std::span<const TensorUse> uses, int64_t tensor) {
  if (uses[tensor].reader < 0 || !holds_floats(body.tensors[tensor])) return nullptr;
  const NodeDef& node = body.nodes[uses[tensor].reader];
  const bool fits = node.op != nullptr && node.op->options == &options && node.problem.empty() &&
                    node.inputs.size() > 1 && node.inputs[0] == tensor &&
                    node.outputs.size() == 1 && uses[node.outputs[0]].writes == 1 &&
                    holds_floats(body.tensors[node.outputs[0]]);
  return fits ? &node : nullptr;
}

}  // namespace

std::optional<HoistedProduct> hoist_product(Walker& walker, const SubgraphDef& body,
                                            std::span<const TensorUse> uses, int64_t tensor,
                                            Value x) {
  if (uses[tensor].reads != 2 || x.dtype() != DType::f32 || x.rank() < 2) return {};
  const NodeDef* lookup = reader_with(kGatherOptions, body, uses, tensor);
  if (lookup == nullptr || lookup->options[kGatherOptions.axis] != 0 ||
      lookup->options[kGatherOptions.batch_dims] != 0 || uses[lookup->outputs[0]].reads != 1)
    return {};
  const NodeDef* node = reader_with(kFullyConnectedOptions, body, uses, lookup->outputs[0]);
  if (node == nullptr) return {};

  std::vector<Value> operands(node->inputs.size());
  for (size_t i = 1; i < operands.size(); ++i) {
    const int64_t input = node->inputs[i];
    if (input < 0) continue;
    const TensorDef& def = body.tensors[input];
    if (!def.constant || def.variable >= 0 || uses[input].writes > 0) return {};
    operands[i] = x.builder().constant(def.constant);
  }
  const Value w = operands[1];
  if (!w || w.rank() != 2 || w.dim(1) != x.dim(-1) || w.size() == 0 ||
      w.dim(0) > kMostWidening * w.dim(1))
    return {};
  operands[0] = reshape(x, {-1, w.dim(1)});
  Extents shape = x.shape();
  shape.back() = w.dim(0);
  const Value y = node->op->lower({walker, body, *node, operands})[0];
  return HoistedProduct{node, reshape(cast(y, DType::f32), shape)};
}

}  // namespace rabbet::tflite
