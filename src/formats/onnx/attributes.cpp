#include "formats/onnx/attributes.h"

#include <algorithm>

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

const Attribute* find_attribute(std::span<const Attribute> attributes, std::string_view name) {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

Tensor to_tensor(const Attribute& attribute, StringTable* table) {
  const auto shape = [&](int64_t size) { return attribute.list ? Shape{size} : Shape{}; };
  const auto& [name, kind, list, integers, reals, strings, tensor, graph, origin] = attribute;
  if (kind == Attribute::Kind::integers)
    return from_integers(DType::i64, shape(std::ssize(integers)), integers);
  if (kind == Attribute::Kind::reals)
    return from_reals(DType::f32, shape(std::ssize(reals)), reals);
  if (kind == Attribute::Kind::tensor) return tensor.load();
  if (kind != Attribute::Kind::strings)
    refuse("attribute '{}' is neither numbers, text nor a tensor", name);
  if (table != nullptr) {
    Dims handles;
    for (const std::string& string : strings) handles.push_back(table->intern(string));
    return from_integers(kInterned, shape(std::ssize(handles)), handles);
  }
  Dims characters;
  for (const std::string& string : strings) {
    characters.insert(characters.end(), string.begin(), string.end());
    if (&string != &strings.back()) characters.push_back(0);
  }
  return from_integers(DType::u8, {std::ssize(characters)}, characters);
}

bool NodeAttributes::has(std::string_view name) const {
  return find_attribute(node.attributes, name);
}

const Attribute* NodeAttributes::find(std::string_view name, Attribute::Kind kind) const {
  const Attribute* attribute = find_attribute(node.attributes, name);
  if (attribute && attribute->kind != kind) {
    fail("attribute '{}' must hold {}, not {}", name, description_of(kind),
         description_of(attribute->kind));
  }
  return attribute;
}

const Attribute* NodeAttributes::find_one(std::string_view name, Attribute::Kind kind,
                                          bool required) const {
  const Attribute* attribute = find(name, kind);
  if (!attribute && required) fail("attribute '{}' is missing", name);
  if (attribute && attribute->list) fail("attribute '{}' must be one value, not a list", name);
  return attribute;
}

int64_t NodeAttributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const Attribute* attribute = find_one(name, Attribute::Kind::integers, !fallback);
  return attribute ? attribute->integers[0] : *fallback;
}

bool NodeAttributes::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback) != 0;
}

double NodeAttributes::real(std::string_view name, std::optional<double> fallback) const {
  const Attribute* attribute = find_one(name, Attribute::Kind::reals, !fallback);
  return attribute ? attribute->reals[0] : *fallback;
}

std::string_view NodeAttributes::string(std::string_view name, std::string_view fallback) const {
  const Attribute* attribute = find_one(name, Attribute::Kind::strings, false);
  return attribute ? attribute->strings[0] : fallback;
}

const Attribute& NodeAttributes::find_or_empty(std::string_view name, Attribute::Kind kind) const {
  static const Attribute kEmpty;
  const Attribute* attribute = find(name, kind);
  return attribute ? *attribute : kEmpty;
}

const Dims& NodeAttributes::integers(std::string_view name) const {
  return find_or_empty(name, Attribute::Kind::integers).integers;
}

const std::vector<double>& NodeAttributes::reals(std::string_view name) const {
  return find_or_empty(name, Attribute::Kind::reals).reals;
}

const std::vector<std::string>& NodeAttributes::strings(std::string_view name) const {
  return find_or_empty(name, Attribute::Kind::strings).strings;
}

Tensor NodeAttributes::list(std::initializer_list<std::string_view> names,
                            StringTable& strings) const {
  Tensor found;
  for (const std::string_view name : names) {
    const Attribute* attribute = find_attribute(node.attributes, name);
    if (attribute && found.size() <= 0) found = to_tensor(*attribute, &strings);
  }
  return found ? found.reshaped({found.size()}) : found;
}

const Body& NodeAttributes::graph(std::string_view name) const {
  return *find_one(name, Attribute::Kind::graph, true)->graph;
}

DType NodeAttributes::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && integer(name, 0) == 0 ? *fallback : dtype_of(integer(name));
}

size_t NodeAttributes::find_choice(std::string_view name,
                                   std::span<const std::string_view> options) const {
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

}  // namespace rabbet::onnx
