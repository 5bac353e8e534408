#include "formats/onnx/call.h"

#include <algorithm>

#include "formats/onnx/lower.h"
#include "formats/onnx/tensors.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

std::string_view description_of(Attribute::Kind kind) {
  switch (kind) {
    case Attribute::Kind::integers:
      return "integers";
    case Attribute::Kind::reals:
      return "floats";
    case Attribute::Kind::strings:
      return "text";
    case Attribute::Kind::tensor:
      return "a tensor";
    case Attribute::Kind::graph:
      return "a graph";
    case Attribute::Kind::other:
      break;
  }
  return "a type";
}

}  // namespace

AnyValue::AnyValue(Sequence elements)
    : sequence(std::make_shared<const Sequence>(std::move(elements))) {}

const Attribute* find_attribute(std::span<const Attribute> attributes, std::string_view name) {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

Tensor to_tensor(const Attribute& attribute) {
  const auto shape = [&](int64_t size) { return attribute.list ? Shape{size} : Shape{}; };
  const auto& [name, kind, list, integers, reals, strings, tensor, graph] = attribute;
  if (kind == Attribute::Kind::integers)
    return from_integers(DType::i64, shape(std::ssize(integers)), integers);
  if (kind == Attribute::Kind::reals)
    return from_reals(DType::f32, shape(std::ssize(reals)), reals);
  if (kind == Attribute::Kind::tensor) return tensor.load();
  if (kind != Attribute::Kind::strings)
    refuse("attribute '{}' is neither numbers, text nor a tensor", name);
  Dims characters;
  for (const std::string& string : strings) {
    characters.insert(characters.end(), string.begin(), string.end());
    if (&string != &strings.back()) characters.push_back(0);
  }
  return from_integers(DType::u8, {std::ssize(characters)}, characters);
}

Call::Call(Walk& walk, const SourceNode& node)
    : builder(walk.builder), node(node), opset(node.opset), walk_(walk) {}

const AnyValue& Call::any(size_t input) const {
  static const AnyValue kAbsent;
  return input < size() && node.inputs[input] != kNoSlot ? walk_.items[node.inputs[input]]
                                                         : kAbsent;
}

Value Call::optional(size_t input) const {
  if (any(input).sequence) fail("input {} must be a tensor, not a sequence", input);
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

bool Call::has(std::string_view name) const { return find_attribute(node.attributes, name); }

const Attribute* Call::find(std::string_view name, Attribute::Kind kind) const {
  const Attribute* attribute = find_attribute(node.attributes, name);
  if (attribute && attribute->kind != kind) {
    fail("attribute '{}' must hold {}, not {}", name, description_of(kind),
         description_of(attribute->kind));
  }
  return attribute;
}

const Attribute* Call::find_one(std::string_view name, Attribute::Kind kind, bool required) const {
  const Attribute* attribute = find(name, kind);
  if (!attribute && required) fail("attribute '{}' is missing", name);
  if (attribute && attribute->list) fail("attribute '{}' must be one value, not a list", name);
  return attribute;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const Attribute* attribute = find_one(name, Attribute::Kind::integers, !fallback);
  return attribute ? attribute->integers[0] : *fallback;
}

bool Call::flag(std::string_view name, bool fallback) const { return integer(name, fallback) != 0; }

double Call::real(std::string_view name, std::optional<double> fallback) const {
  const Attribute* attribute = find_one(name, Attribute::Kind::reals, !fallback);
  return attribute ? attribute->reals[0] : *fallback;
}

std::string_view Call::string(std::string_view name, std::string_view fallback) const {
  const Attribute* attribute = find_one(name, Attribute::Kind::strings, false);
  return attribute ? attribute->strings[0] : fallback;
}

Dims Call::integers(std::string_view name) const {
  const Attribute* attribute = find(name, Attribute::Kind::integers);
  return attribute ? attribute->integers : Dims();
}

Extents Call::integers(std::string_view name, size_t input) const {
  return optional(input) ? need_extents(optional(input)) : Extents(integers(name));
}

std::vector<double> Call::reals(std::string_view name) const {
  const Attribute* attribute = find(name, Attribute::Kind::reals);
  return attribute ? attribute->reals : std::vector<double>();
}

std::vector<std::string> Call::strings(std::string_view name) const {
  const Attribute* attribute = find(name, Attribute::Kind::strings);
  return attribute ? attribute->strings : std::vector<std::string>();
}

Value Call::tensor(std::string_view name) const {
  const Attribute* attribute = find(name, Attribute::Kind::tensor);
  return attribute ? builder.constant(attribute->tensor) : Value();
}

const Body& Call::graph(std::string_view name) const {
  return *find_one(name, Attribute::Kind::graph, true)->graph;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && integer(name, 0) == 0 ? *fallback : dtype_of(integer(name));
}

size_t Call::find_choice(std::string_view name, std::span<const std::string_view> options) const {
  const std::string_view given = string(name, options.front());
  const auto found = std::ranges::find(options, given);
  if (found != options.end()) return found - options.begin();
  std::string known;
  for (const std::string_view option : options) {
    if (!known.empty()) known += ", ";
    known += option;
  }
  refuse("attribute '{}' is '{}', which is not one of {}", name, given, known);
}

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
