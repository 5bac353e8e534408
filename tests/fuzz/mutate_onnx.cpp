// Changes an ONNX model as a tree of fields.
#include <protozero/pbf_writer.hpp>

#include "base/dtype.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/wire.h"
#include "models.h"

namespace rabbet::fuzz {
namespace {

using namespace onnx;
using Wire = protozero::pbf_wire_type;

enum class Kind : uint8_t {
  leaf,
  model,
  function,
  graph,
  node,
  attribute,
  tensor,
  sparse,
  opset,
  port,
  type,
  tensor_type,
  shape,
  axis
};

struct Nesting {
  Kind outer;
  uint32_t number;
  Kind inner;
};
constexpr Nesting kSchema[] = {{Kind::model, model::kGraph, Kind::graph},
                               {Kind::model, model::kOpsets, Kind::opset},
                               {Kind::model, model::kFunctions, Kind::function},
                               {Kind::function, function::kNodes, Kind::node},
                               {Kind::function, function::kDefaults, Kind::attribute},
                               {Kind::graph, graph::kNodes, Kind::node},
                               {Kind::graph, graph::kInitializers, Kind::tensor},
                               {Kind::graph, graph::kSparseInitializers, Kind::sparse},
                               {Kind::graph, graph::kInputs, Kind::port},
                               {Kind::graph, graph::kOutputs, Kind::port},
                               {Kind::node, node::kAttributes, Kind::attribute},
                               {Kind::attribute, attribute::kTensor, Kind::tensor},
                               {Kind::attribute, attribute::kGraph, Kind::graph},
                               {Kind::sparse, sparse_tensor::kValues, Kind::tensor},
                               {Kind::sparse, sparse_tensor::kIndices, Kind::tensor},
                               {Kind::port, value_info::kType, Kind::type},
                               {Kind::type, value_type::kTensor, Kind::tensor_type},
                               {Kind::tensor_type, tensor_type::kShape, Kind::shape},
                               {Kind::shape, tensor_shape::kDimensions, Kind::axis}};

struct Field {
  uint32_t number = 0;
  Wire wire = Wire::length_delimited;
  int64_t integer = 0;
  std::string bytes;  // Of text, and of numbers of fixed width.
  Kind kind = Kind::leaf;
  std::vector<Field> fields;

  // Added if it is absent.
  Field& operator[](uint32_t wanted) {
    for (Field& field : fields) {
      if (field.number == wanted) return field;
    }
    return fields.emplace_back(Field{wanted});
  }
};

void parse(Field& whole, Bytes bytes) {
  for (Message message(bytes); message.next();) {
    Field& field = whole.fields.emplace_back(Field{message.tag(), message.wire_type()});
    if (field.wire == Wire::varint) {
      field.integer = message.get_int64();
    } else if (field.wire == Wire::length_delimited) {
      field.bytes = message.bytes();
    } else {
      const char* start = message.data().data();
      message.skip();
      field.bytes.assign(start, message.data().data());
    }
    for (const auto& [outer, number, inner] : kSchema) {
      if (outer == whole.kind && number == field.number) field.kind = inner;
    }
    if (field.kind != Kind::leaf) parse(field, field.bytes);
  }
}

std::string written(const Field& whole) {
  std::string bytes;
  for (const Field& field : whole.fields) {
    protozero::add_varint_to_buffer(&bytes, field.number << 3 | static_cast<uint32_t>(field.wire));
    const std::string content = field.kind == Kind::leaf ? field.bytes : written(field);
    if (field.wire == Wire::varint) protozero::add_varint_to_buffer(&bytes, field.integer);
    if (field.wire == Wire::length_delimited)
      protozero::add_varint_to_buffer(&bytes, content.size());
    bytes += content;
  }
  return bytes;
}

class Mutator {
 public:
  Mutator(Field& model, Dice& dice) : dice_(dice) { collect(model); }

  void change() {
    constexpr Kind kOdds[] = {Kind::node,        Kind::node,      Kind::node,   Kind::attribute,
                              Kind::attribute,   Kind::attribute, Kind::tensor, Kind::tensor,
                              Kind::tensor,      Kind::shape,     Kind::axis,   Kind::axis,
                              Kind::tensor_type, Kind::graph,     Kind::opset,  Kind::leaf};
    const Kind kind = dice_.among(kOdds);
    Field& message = *dice_.among(messages_[messages_[kind].empty() ? Kind::leaf : kind]);
    if (message.kind == Kind::node && dice_.one_in(2)) return change_node(message);
    if (message.kind == Kind::tensor && !dice_.one_in(8)) return change_tensor(message);
    if (message.kind == Kind::graph && dice_.one_in(2)) return add_node(message);
    change_field(message);
  }

 private:
  // Every message is also listed under `leaf`.
  void collect(Field& message) {
    for (const Kind kind : {message.kind, Kind::leaf}) messages_[kind].push_back(&message);
    for (Field& field : message.fields) {
      if (field.kind != Kind::leaf) collect(field);
      const bool is_name = (message.kind == Kind::node &&
                            (field.number == node::kInputs || field.number == node::kOutputs)) ||
                           (message.kind == Kind::tensor && field.number == tensor::kName);
      if (is_name) names_.push_back(field.bytes);
    }
  }

  void change_field(Field& message) {
    if (message.fields.empty()) return;
    const auto at =
        message.fields.begin() + static_cast<ptrdiff_t>(dice_.below(message.fields.size()));
    const size_t way = dice_.below(at->kind == Kind::leaf ? 8 : 2);
    if (way == 0) {
      message.fields.erase(at);
    } else if (way == 1) {
      message.fields.insert(at, Field(*at));
    } else if (at->wire == Wire::varint) {
      const bool is_code = message.kind == Kind::opset || message.kind == Kind::tensor_type;
      at->integer = is_code ? static_cast<int64_t>(dice_.below(kNewestOpset + 1))
                            : dice_.integer(at->integer);
    } else if (at->wire != Wire::length_delimited) {
      dice_.change_element(at->bytes.data(), at->bytes.size(), sizeof(float), true);
    } else if (message.kind == Kind::attribute) {
      if (at->number != attribute::kName) mutate_bytes(at->bytes);
    } else {
      at->bytes = dice_.among(names_);
    }
  }

  // The elements are cut or repeated to fit a new shape or type.
  void change_tensor(Field& tensor) {
    const size_t way = dice_.below(8);
    if (way == 0) tensor[tensor::kDataType].integer = static_cast<int64_t>(1 + dice_.below(13));
    if (way == 1)
      tensor.fields.push_back({tensor::kDims, Wire::varint, static_cast<int64_t>(dice_.below(3))});
    if (way == 2)
      std::erase_if(tensor.fields,
                    [&](const Field& f) { return f.number == tensor::kDims && dice_.one_in(2); });
    const DType dtype = dtype_of(tensor[tensor::kDataType].integer);
    size_t bytes = size_of(dtype);
    for (Field& field : tensor.fields) {
      if (field.number != tensor::kDims) continue;
      if (way == 3 && dice_.one_in(2)) field.integer = static_cast<int64_t>(dice_.below(6));
      bytes *= field.integer;
    }
    std::string& raw = tensor[tensor::kRaw].bytes;
    while (way <= 3 && raw.size() < std::min<size_t>(bytes, 1 << 14))
      raw += raw.empty() ? "\1" : raw;
    if (way <= 3) return raw.resize(std::min(bytes, raw.size()));
    dice_.change_element(raw.data(), raw.size(), size_of(dtype), is_float(dtype));
  }

  void set_type(Field& node) {
    const std::string_view type =
        std::next(all_operators().begin(),
                  static_cast<ptrdiff_t>(dice_.below(all_operators().size())))
            ->first;
    const size_t dot = type.rfind('.');
    node[node::kType].bytes = type.substr(dot + 1);
    node[node::kDomain].bytes = type.substr(0, dot == Bytes::npos ? 0 : dot);
    std::erase_if(node.fields,
                  [](const Field& field) { return field.number == node::kAttributes; });
  }

  void change_node(Field& node) {
    const size_t way = dice_.below(6);
    if (way == 0) return set_type(node);
    if (way == 1)
      return node.fields.push_back({.number = node::kInputs, .bytes = dice_.among(names_)});
    if (way == 2) return node.fields.push_back({.number = node::kOutputs, .bytes = fresh_name()});
    const std::string domain = node[node::kDomain].bytes;
    const auto found =
        all_operators().find(domain + (domain.empty() ? "" : ".") + node[node::kType].bytes);
    if (found == all_operators().end()) return;
    // A word of the operator's list, as one integer, one float or a list.
    std::string_view words = found->second->attributes;
    words.remove_prefix(words.rfind(' ', dice_.below(words.size() + 1)) + 1);
    Field added{.number = node::kAttributes, .kind = Kind::attribute};
    added[attribute::kName].bytes = words.substr(0, words.find(' '));
    const size_t size = dice_.one_in(2) ? 1 : dice_.below(5);
    for (size_t i = 0; i < size; ++i)
      added.fields.push_back({attribute::kIntegers, Wire::varint, dice_.integer(1)});
    if (size == 0) added.fields.push_back({attribute::kReal, Wire::fixed32, 0, {0, 0, 0, 64}});
    node.fields.insert(node.fields.begin(), added);
  }

  // Its result is a further output, so that it is planned together with the others.
  void add_node(Field& graph) {
    Field node{.number = graph::kNodes, .kind = Kind::node};
    set_type(node);
    for (size_t i = dice_.below(2); i < 2; ++i)
      node.fields.push_back({.number = node::kInputs, .bytes = dice_.among(names_)});
    Field port{.number = graph::kOutputs, .kind = Kind::port};
    node[node::kOutputs].bytes = port[value_info::kName].bytes = fresh_name();
    graph.fields.insert(graph.fields.end(), {node, port});
  }

  std::string fresh_name() { return std::to_string(dice_.below(1000)); }

  Dice& dice_;
  std::map<Kind, std::vector<Field*>> messages_;
  std::vector<std::string> names_{""};
};

}  // namespace

void mutate_onnx(std::string& file, Dice& dice) {
  Field model{.kind = Kind::model};
  parse(model, file);
  Mutator(model, dice).change();
  file = written(model);
}

}  // namespace rabbet::fuzz
