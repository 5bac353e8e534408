#include "formats/onnx/write/protos.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/inlined_size.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/encoding.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

AttributeProto made_attribute(Bytes name, int64_t type, Encoding& value) {
  return {.name = name,
          .made = value.bytes(attribute::kName, name).integer(attribute::kType, type).text()};
}

}  // namespace

Name NameMaker::fresh() {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string name;
  do {
    name.clear();
    for (int64_t rest = ++next_; rest > 0; rest = (rest - 1) / std::ssize(kLetters))
      name += kLetters[(rest - 1) % std::ssize(kLetters)];
  } while (taken_.contains(name));
  return keep(std::move(name));
}

Name NameMaker::like(const std::string& stem) {
  std::string name = stem;
  while (taken_.contains(name)) name = fmt::format("{}_{}", stem, ++next_);
  return *taken_.insert(keep(std::move(name))).first;
}

AttributeProto AttributeProto::integer(Bytes name, int64_t value) {
  return made_attribute(name, attribute_type::kInteger,
                        Encoding().integer(attribute::kInteger, value));
}

AttributeProto AttributeProto::real(Bytes name, float value) {
  return made_attribute(name, attribute_type::kReal, Encoding().real(attribute::kReal, value));
}

AttributeProto AttributeProto::text(Bytes name, Bytes value) {
  return made_attribute(name, attribute_type::kString, Encoding().bytes(attribute::kString, value));
}

const AttributeProto* NodeProto::find(Bytes attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

GraphProto::GraphProto(Bytes message, bool is_function, NameMaker& names, int depth)
    : source(message), names(names), depth_(depth) {
  check_nesting(depth);
  const uint32_t field = is_function ? uint32_t{function::kNodes} : uint32_t{graph::kNodes};
  for (const Bytes node : repeated(message, field)) nodes.push_back(read_node(node));
  if (is_function) {
    for (const Name name : repeated(message, function::kInputs)) names.reserve(name);
    return;
  }
  inputs = repeated(message, graph::kInputs);
  value_infos = repeated(message, graph::kValueInfos);
  for (const Bytes dense : repeated(message, graph::kInitializers))
    initializers.push_back({single(dense, tensor::kName), dense});
  for (const Bytes sparse : repeated(message, graph::kSparseInitializers))
    initializers.push_back(
        {single(single(sparse, sparse_tensor::kValues), tensor::kName), sparse, true});
  for (const InitializerProto& initializer : initializers) names.reserve(initializer.name);
  for (const Bytes info : inputs) names.reserve(single(info, value_info::kName));
  for (const Bytes info : value_infos) names.reserve(single(info, value_info::kName));
}

NodeProto GraphProto::read_node(Bytes message) {
  NodeProto node{.type = single(message, node::kType),
                 .domain = plain_domain(single(message, node::kDomain)),
                 .inputs = repeated(message, node::kInputs),
                 .outputs = repeated(message, node::kOutputs),
                 .source = message};
  for (const Name name : node.outputs) names.reserve(name);
  for (const Bytes entry : repeated(message, node::kAttributes)) {
    node.attributes.push_back({single(entry, attribute::kName), entry});
    for (const Bytes inner : repeated(entry, attribute::kGraph))
      node.attributes.back().graph = std::make_shared<GraphProto>(inner, false, names, depth_ + 1);
  }
  return node;
}

Name GraphProto::add(Bytes type, NameList operands, std::vector<AttributeProto> attributes,
                     Name output) {
  if (output.empty()) output = names.fresh();
  nodes.push_back({type, {}, std::move(operands), {output}, std::move(attributes)});
  return output;
}

Name GraphProto::cast(Name input, DType dtype, Name output) {
  return add("Cast", {input}, {AttributeProto::integer("to", code_of(dtype))}, output);
}

Name GraphProto::constant(const Tensor& data) {
  const Bytes elements(static_cast<const char*>(data.data()), data.bytes());
  Name& name = constants_[{text(type_of(data)), elements}];
  if (name.empty()) {
    name = names.fresh();
    initializers.push_back({.name = name, .data = Constant::of(data)});
  }
  return name;
}

Name GraphProto::integers(const Dims& list) {
  return constant(from_integers(DType::i64, {std::ssize(list)}, list));
}

Name GraphProto::scalar(DType dtype, double value) {
  return constant(from_reals(dtype, {}, {&value, 1}));
}

OpsetImports::OpsetImports(const std::vector<Bytes>& messages) {
  for (const Bytes entry : messages)
    entries.emplace_back(single(entry, opset_id::kDomain),
                         integer_field(entry, opset_id::kVersion));
}

int64_t OpsetImports::version(Bytes domain) const {
  int64_t found = 0;
  for (const auto& [own, version] : entries) {
    if (plain_domain(own) == domain) found = version;
  }
  return found;
}

void OpsetImports::require(Bytes domain, int64_t least) {
  if (version(domain) == 0) entries.emplace_back(domain, least);
  for (auto& [own, version] : entries) {
    if (plain_domain(own) == domain) version = std::max(version, least);
  }
}

ModelProto::ModelProto(Bytes message)
    : source(message),
      ir_version(integer_field(message, model::kIrVersion)),
      opsets(repeated(message, model::kOpsets)),
      graph(single(message, model::kGraph), false, names) {
  for (const Bytes entry : repeated(message, model::kFunctions)) {
    functions.push_back(
        {OpsetImports(repeated(entry, function::kOpsets)), GraphProto(entry, true, names)});
  }
}

}  // namespace rabbet::onnx
