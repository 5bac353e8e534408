#include "formats/onnx/call.h"

#include "formats/onnx/lower.h"

namespace rabbet::onnx {

AnyValue::AnyValue(Sequence elements)
    : sequence(std::make_shared<const Sequence>(std::move(elements))) {}

Call::Call(Walk& walk, const SourceNode& node)
    : NodeAttributes(node), builder(walk.builder), walk_(walk) {}

const AnyValue& Call::any(size_t input) const {
  static const AnyValue kAbsent;
  return input < size() && node.inputs[input] != kNoSlot ? walk_.items[node.inputs[input]]
                                                         : kAbsent;
}

Value Call::optional(size_t input) const {
  if (any(input).sequence) fail("input {} must be a tensor, not a sequence", input);
  if (any(input).maps.keys) fail("input {} must be a tensor, not a map", input);
  return any(input).tensor;
}

Value Call::operator[](size_t input) const {
  const Value value = optional(input);
  if (!value) fail("input {} is missing", input);
  return value;
}

Values Call::tensors(size_t first) const {
  Values values;
  for (size_t i = first; i < size(); ++i) values.push_back((*this)[i]);
  return values;
}

const Sequence& Call::sequence(size_t input) const {
  if (!any(input).sequence) fail("input {} must be a sequence", input);
  return *any(input).sequence;
}

Mapping Call::mapping(size_t input) const {
  const Mapping& maps = any(input).maps;
  if (!maps.keys || maps.values.rank() != 1) fail("input {} must be a map", input);
  return maps;
}

Extent Call::need_integer(size_t input) const {
  const Value value = (*this)[input];
  if (value.size() != 1) fail("input {} must be one number, not {}", input, text(value.type()));
  return need_extents(value)[0];
}

void Call::without(size_t input, std::string_view name) const {
  if (optional(input)) refuse("its input '{}' is not supported", name);
}

bool Call::wants(size_t output) const {
  return output < node.outputs.size() && node.outputs[output] != kNoSlot;
}

Extents Call::integers(std::string_view name, size_t input) const {
  return optional(input) ? need_extents(optional(input)) : Extents(integers(name));
}

Value Call::tensor(std::string_view attribute) const {
  const Attribute* found = find(attribute, Attribute::Kind::tensor);
  return found ? builder.constant(found->tensor) : Value();
}

const Body& Call::body() const { return walk_.body; }

std::vector<AnyValue> Call::captured_by(const Body& body) const {
  std::vector<AnyValue> items;
  items.reserve(body.captures.size());
  for (const Body::Capture& capture : body.captures) items.push_back(walk_.items[capture.outer]);
  return items;
}

std::vector<AnyValue> Call::inline_graph(const Body& body, std::span<const AnyValue> inputs) const {
  return Walk(builder, body, walk_.watch, walk_.amend).run(inputs, captured_by(body));
}

void Call::keep(std::span<const AnyValue> items) const {
  walk_.kept_sequences.clear();
  for (const AnyValue& item : items)
    (item.sequence ? walk_.kept_sequences : walk_.kept).push_back(item);
}

}  // namespace rabbet::onnx
