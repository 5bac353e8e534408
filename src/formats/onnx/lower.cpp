#include "formats/onnx/lower.h"

#include <utility>

#include "base/allowance.h"
#include "formats/onnx/operators.h"

namespace rabbet::onnx {
namespace {

// A node may list any number of operands, so this many count as one more node against the limit.
constexpr int64_t kOperandsPerNode = 8;

Results call_function(const Call& call) {
  const Body& function = *call.node.function;
  if (call.size() > function.inputs.size()) {
    fail("the function takes {} inputs, not {}", function.inputs.size(), call.size());
  }
  std::vector<AnyValue> inputs(function.inputs.size());
  for (size_t i = 0; i < call.size(); ++i) inputs[i] = call.any(i);
  return call.inline_graph(function, inputs);
}

Results call_custom(const Call& call) {
  Values operands(call.size());
  for (size_t i = 0; i < call.size(); ++i) operands[i] = call.optional(i);
  Attributes attributes;
  for (const Attribute& attribute : call.node.attributes) {
    attributes[attribute.name] = to_tensor(attribute);
    if (attributes[attribute.name].dtype() == kInterned)
      refuse("attribute '{}' is a tensor of strings", attribute.name);
  }
  return call.node.custom(call.builder, operands, attributes);
}

Results results_of(const Call& call) {
  if (!call.node.problem.empty()) refuse("{}", call.node.problem);
  if (call.node.function) return call_function(call);
  if (call.node.prepared) return call.node.prepared(call);
  return call.node.custom ? call_custom(call) : call.node.built_in->lower(call);
}

}  // namespace

Walk::Walk(Builder& builder, const Body& body, const Watcher& watch, Amender amend)
    : builder(builder),
      body(body),
      watch(watch),
      amend(std::move(amend)),
      items(body.names.size()),
      outer_names_(builder.names),
      liveness_(builder, [this](const Dims& slots, Values& live) { collect_live(slots, live); }) {}

Walk::~Walk() { builder.names = std::move(outer_names_); }

void Walk::collect_live(const Dims& slots, Values& values) const {
  const auto add = [&](const AnyValue& item) {
    for (const Value x : {item.tensor, item.maps.keys, item.maps.values}) {
      if (x) values.push_back(x);
    }
    if (!item.sequence) return;
    for (const Sequence::Part& part : item.sequence->parts) values.push_back(part.tensor);
  };
  for (const AnyValue& item : kept) add(item);
  for (const AnyValue& item : kept_sequences) add(item);
  for (const int64_t slot : slots) add(items[slot]);
}

void Walk::write(NameSlot slot, AnyValue item) {
  items[slot] = std::move(item);
  liveness_.wrote(slot, body.last_read[slot]);
}

std::vector<AnyValue> Walk::run(std::span<const AnyValue> inputs,
                                std::span<const AnyValue> captures) {
  if (inputs.size() != body.inputs.size()) {
    fail("its graph takes {} inputs, but is given {}", body.inputs.size(), inputs.size());
  }
  spend_copied(items.size() * sizeof(AnyValue));
  foresee_nodes(std::ssize(body.nodes));
  for (size_t i = 0; i < inputs.size(); ++i) write(body.inputs[i], inputs[i]);
  for (size_t i = 0; i < captures.size(); ++i) write(body.captures[i].inner, captures[i]);
  for (size_t position = 0; position < body.nodes.size(); ++position) {
    if (skipped.empty() || !skipped[position]) visit(position);
  }
  std::vector<AnyValue> outputs;
  outputs.reserve(body.outputs.size());
  for (const NameSlot slot : body.outputs) outputs.push_back(read(slot));
  return outputs;
}

Values Walk::run_some(std::span<const int32_t> nodes, std::span<const NameSlot> read,
                      std::span<const Value> values, std::span<const NameSlot> written) {
  for (size_t i = 0; i < read.size(); ++i) write(read[i], values[i]);
  for (const int32_t position : nodes) visit(position);
  Values tensors;
  for (const NameSlot slot : written) {
    tensors.push_back(this->read(slot).tensor);
    if (!tensors.back()) refuse("output '{}' is not a tensor", body.names[slot]);
  }
  return tensors;
}

const AnyValue& Walk::read(NameSlot slot) {
  if (body.constants[slot] && !items[slot].tensor) {
    const bool is_weight = builder.stand_in && !body.weights.empty() && body.weights[slot];
    items[slot] = builder.constant((is_weight ? body.weights : body.constants)[slot]);
  }
  return items[slot];
}

void Walk::visit(size_t position) {
  const SourceNode& node = body.nodes[position];
  liveness_.move_to(static_cast<int64_t>(position));
  for (const NameSlot slot : node.reads) read(slot);
  try {
    lower(node);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::cancelled) throw;
    fail(error.kind(), "node '{}' ({}): {}", node.name, node.type, error.what());
  }
}

void Walk::lower(const SourceNode& node) {
  spend_nodes(1 + std::ssize(node.reads) / kOperandsPerNode);
  builder.names = {node.name};
  const Call call(*this, node);
  Results results = results_of(call);
  if (amend) {
    ValueList operands;
    for (size_t i = 0; i < call.size(); ++i) operands.push_back(call.any(i).tensor);
    for (AnyValue& result : results) {
      if (result.tensor) result.tensor = amend(node.type, operands, result.tensor);
    }
  }
  kept.clear();
  kept_sequences.clear();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const NameSlot slot = node.outputs[i];
    if (slot == kNoSlot) continue;
    if (i >= results.size()) refuse("its output {}, '{}', is not supported", i, body.names[slot]);
    write(slot, std::move(results[i]));
    if (items[slot].sequence) spend_copied(items[slot].sequence->parts.size());
    if (watch && items[slot].tensor) watch(node.name, body.names[slot], items[slot].tensor);
  }
}

}  // namespace rabbet::onnx
