#include "formats/onnx/write/listing.h"

#include "base/watch.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/roles.h"

namespace rabbet::onnx {
namespace {

std::optional<DType> if_float(DType dtype) {
  return is_float(dtype) ? std::optional(dtype) : std::nullopt;
}

}  // namespace

ListingIndex::ListingIndex(Listing& listing, const Body& main) : listing(listing), graphs(1) {
  list_body(listing, main, {}, {});
}

const Type* ListingIndex::type(TensorId id) const {
  if (id < 0) return nullptr;
  const Listing::Tensor& tensor = listing.tensors[id];
  if (tensor.constant) return &tensor.constant.type();
  return tensor.type ? &*tensor.type : nullptr;
}

DType ListingIndex::float_type(TensorId id) const {
  return type(id) ? type(id)->dtype : floats_[id].value_or(DType::f32);
}

std::optional<DType> ListingIndex::result_type(const SourceNode& node, const Dims& inputs) const {
  for (const Attribute& attribute : node.attributes) {
    if (attribute.tensor) return if_float(attribute.tensor.type().dtype);
    if (attribute.name != "to" && attribute.name != "dtype") continue;
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
      if (attribute.integers == Dims{code_of(dtype)}) return dtype;
    }
    return {};
  }
  if (node.type == "Shape" || node.type == "Size" || inputs.empty()) return {};
  const bool follows_last =
      node.type == "CastLike" || node.type == "OneHot" || node.type == "Where";
  const TensorId leader = follows_last ? inputs.back() : inputs.front();
  return leader < 0 ? std::nullopt : floats_[leader];
}

Dims ListingIndex::list_body(Listing& to, const Body& body, const Dims& outer_ids,
                             const IdsByName& outer_names) {
  const int64_t graph = std::ssize(graphs) - 1;
  Dims ids(body.names.size(), -1);
  for (const Body::Capture& capture : body.captures) ids[capture.inner] = outer_ids[capture.outer];
  IdsByName constants;
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    const Constant& constant = body.constants[slot];
    // The parser gives an inner graph its own slot for an outer constant.
    const auto outer = constant ? outer_names.find(body.names[slot]) : outer_names.end();
    if (outer != outer_names.end() && to.tensors[outer->second].constant.key() == constant.key())
      ids[slot] = outer->second;
    if (ids[slot] < 0) {
      ids[slot] = std::ssize(to.tensors);
      to.tensors.push_back({.name = body.names[slot], .constant = constant});
      floats_.push_back(constant ? if_float(constant.type().dtype) : std::nullopt);
    }
    if (constant) constants[body.names[slot]] = ids[slot];
  }
  for (size_t i = 0; i < body.inputs.size(); ++i)
    floats_[ids[body.inputs[i]]] = if_float(body.declared_inputs[i].dtype);
  const auto ids_of = [&](const std::vector<NameSlot>& slots) {
    Dims found;
    for (const NameSlot slot : slots) found.push_back(slot == kNoSlot ? -1 : ids[slot]);
    return found;
  };

  for (const SourceNode& node : body.nodes) {
    check_watch();
    Dims inner_outputs;
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      graphs.push_back({graph, &node, attribute.name});
      inner_outputs = list_body(to, *attribute.graph, ids, constants);
    }
    nodes.push_back({&node, graph});
    to.nodes.push_back({.name = node.name,
                        .type = node.type,
                        .inputs = ids_of(node.inputs),
                        .outputs = ids_of(node.outputs),
                        .is_nested = graph > 0,
                        .is_pure = is_pure(node),
                        .weights = weight_uses(node)});
    const Listing::Node& listed = to.nodes.back();
    // A node's results are the last outputs of its graph.
    int64_t inner = std::ssize(inner_outputs) - std::ssize(listed.outputs);
    const std::optional<DType> own = result_type(node, listed.inputs);
    for (const TensorId id : listed.outputs) {
      if (id >= 0) floats_[id] = inner < 0 ? own : floats_[inner_outputs[inner]];
      ++inner;
    }
  }
  Dims outputs = ids_of(body.outputs);
  for (const TensorId id : outputs) to.tensors[id].is_kept = true;
  return outputs;
}

}  // namespace rabbet::onnx
