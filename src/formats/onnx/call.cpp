#include "formats/onnx/call.h"

#include <algorithm>

#include "formats/onnx/lower.h"
#include "formats/onnx/tensors.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {

using Kind = Attribute::Kind;

Item Item::sequence_of(Values elements) {
  Item item;
  item.sequence = std::make_shared<const Values>(std::move(elements));
  return item;
}

const Attribute* find_attribute(std::span<const Attribute> attributes, std::string_view name) {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

Tensor to_tensor(const Attribute& attribute) {
  const auto shape = [&](int64_t size) { return attribute.list ? Shape{size} : Shape{}; };
  const auto& [name, kind, list, integers, reals, strings, tensor, graph] = attribute;
  if (kind == Kind::integers)
    return from_integers(DType::i64, shape(std::ssize(integers)), integers);
  if (kind == Kind::reals) return from_reals(DType::f32, shape(std::ssize(reals)), reals);
  if (kind == Kind::tensor) return tensor.load();
  if (kind != Kind::strings) refuse("attribute '{}' is neither numbers, text nor a tensor", name);
  Dims characters;
  for (const std::string& string : strings) {
    characters.insert(characters.end(), string.begin(), string.end());
    if (&string != &strings.back()) characters.push_back(0);
  }
  return from_integers(DType::u8, {std::ssize(characters)}, characters);
}

Call::Call(Frame& frame, const SourceNode& node)
    : builder(frame.builder), node(node), opset(node.opset), frame_(frame) {}

const Item& Call::item(size_t input) const {
  static const Item kAbsent;
  return input < size() && node.inputs[input] != kNoSlot ? frame_.items[node.inputs[input]]
                                                         : kAbsent;
}

Value Call::optional(size_t input) const {
  if (item(input).sequence) fail("input {} must be a tensor, not a sequence", input);
  return item(input).tensor;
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

const Values& Call::sequence(size_t input) const {
  if (!item(input).sequence) fail("input {} must be a sequence", input);
  return *item(input).sequence;
}

int64_t Call::need_integer(size_t input) const {
  const Value value = (*this)[input];
  if (value.size() != 1) fail("input {} must be one number, not {}", input, text(value.type()));
  return need_integers(cast(value, DType::i64))[0];
}

void Call::without(size_t input, std::string_view name) const {
  if (optional(input)) refuse("its input '{}' is not supported", name);
}

bool Call::wants(size_t output) const {
  return output < node.outputs.size() && node.outputs[output] != kNoSlot;
}

bool Call::has(std::string_view name) const { return find_attribute(node.attributes, name); }

const Attribute* Call::find(std::string_view name, Kind kind) const {
  static constexpr const char* kKinds[] = {"a type", "integers", "floats",
                                           "text",   "a tensor", "a graph"};
  const Attribute* attribute = find_attribute(node.attributes, name);
  if (attribute && attribute->kind != kind) {
    fail("attribute '{}' must hold {}, not {}", name, kKinds[static_cast<int>(kind)],
         kKinds[static_cast<int>(attribute->kind)]);
  }
  return attribute;
}

const Attribute* Call::find_one(std::string_view name, Kind kind, bool required) const {
  const Attribute* attribute = find(name, kind);
  if (!attribute && required) fail("attribute '{}' is missing", name);
  if (attribute && attribute->list) fail("attribute '{}' must be one value, not a list", name);
  return attribute;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const Attribute* attribute = find_one(name, Kind::integers, !fallback);
  return attribute ? attribute->integers[0] : *fallback;
}

bool Call::flag(std::string_view name, bool fallback) const { return integer(name, fallback) != 0; }

double Call::real(std::string_view name, std::optional<double> fallback) const {
  const Attribute* attribute = find_one(name, Kind::reals, !fallback);
  return attribute ? attribute->reals[0] : *fallback;
}

std::string_view Call::string(std::string_view name, std::string_view fallback) const {
  const Attribute* attribute = find_one(name, Kind::strings, false);
  return attribute ? attribute->strings[0] : fallback;
}

Dims Call::integers(std::string_view name) const {
  const Attribute* attribute = find(name, Kind::integers);
  return attribute ? attribute->integers : Dims();
}

Dims Call::integers(std::string_view name, size_t input) const {
  return optional(input) ? need_integers(optional(input)) : integers(name);
}

std::vector<double> Call::reals(std::string_view name) const {
  const Attribute* attribute = find(name, Kind::reals);
  return attribute ? attribute->reals : std::vector<double>();
}

std::vector<std::string> Call::strings(std::string_view name) const {
  const Attribute* attribute = find(name, Kind::strings);
  return attribute ? attribute->strings : std::vector<std::string>();
}

Value Call::tensor(std::string_view name) const {
  const Attribute* attribute = find(name, Kind::tensor);
  return attribute ? builder.constant(attribute->tensor) : Value();
}

const Body& Call::graph(std::string_view name) const {
  return *find_one(name, Kind::graph, true)->graph;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && integer(name, 0) == 0 ? *fallback : dtype_of(integer(name));
}

size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  const std::string_view given = string(name, *options.begin());
  const auto* found = std::find(options.begin(), options.end(), given);
  if (found != options.end()) return found - options.begin();
  std::string known;
  for (const std::string_view option : options) (known += known.empty() ? "" : ", ") += option;
  refuse("attribute '{}' is '{}', which is not one of {}", name, given, known);
}

std::vector<Item> Call::captured_by(const Body& body) const {
  std::vector<Item> items;
  items.reserve(body.captures.size());
  for (const Body::Capture& capture : body.captures) items.push_back(frame_.items[capture.outer]);
  return items;
}

std::vector<Item> Call::inline_graph(const Body& body, std::span<const Item> inputs) const {
  return Frame(builder, body, frame_.watch).run(inputs, captured_by(body));
}

void Call::keep(std::span<const Item> items) const {
  frame_.kept_sequences.clear();
  for (const Item& item : items)
    (item.sequence ? frame_.kept_sequences : frame_.kept).push_back(item);
}

}  // namespace rabbet::onnx
