// ModelProto to Body. A function is parsed anew for each call, with that call's attributes.
#include <set>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/onnx/fetch.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/inlined_size.h"
#include "formats/onnx/name_scope.h"
#include "formats/onnx/node_order.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/wire.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

// What a function counts against the limits each time that it is called: parsed, its message is a
// few times larger, and each opset that it inherits is a node of a map.
constexpr size_t kGrowthWhenParsed = 4, kOpsetBytes = 64;

std::string qualified(Bytes domain, Bytes type) {
  return plain_domain(domain).empty() ? std::string(type) : fmt::format("{}.{}", domain, type);
}

Opsets with_imports(Opsets opsets, const std::vector<Bytes>& imports) {
  for (const Bytes entry : imports)
    opsets[plain_domain(single(entry, opset_id::kDomain))] =
        integer_field(entry, opset_id::kVersion);
  return opsets;
}

size_t bytes_of(const Attribute& attribute) {
  size_t bytes = sizeof(Attribute) + sizeof(int64_t) * attribute.integers.size() +
                 sizeof(double) * attribute.reals.size();
  for (const std::string& string : attribute.strings) bytes += sizeof(std::string) + string.size();
  return bytes;
}

class Parser {
 public:
  Parser(Bytes model, TensorReader tensors, const SourceOptions& options)
      : tensors_(std::move(tensors)), options_(options) {
    for (const Bytes message : repeated(model, model::kFunctions)) {
      functions_[{plain_domain(single(message, function::kDomain)),
                  single(message, function::kName), single(message, function::kOverload)}] =
          message;
    }
    check_inlined_size(single(model, model::kGraph), functions_);
  }

  std::shared_ptr<const Body> read_graph(Bytes message, NameScope scope) {
    Body& body = *scope.body;
    std::string problem;  // Only the types of the main graph count.
    const std::vector<Bytes> initializers = repeated(message, graph::kInitializers);
    // Up to IR version 3 each initializer is listed as an input too, but no node feeds it.
    std::set<Bytes> unfed;
    if (scope.is_nested()) {
      for (const Bytes tensor : initializers) unfed.insert(single(tensor, tensor::kName));
    }
    for (const Bytes input : repeated(message, graph::kInputs)) {
      if (unfed.contains(single(input, value_info::kName))) continue;
      body.declared_inputs.push_back(read_value_info(input, problem));
      body.inputs.push_back(scope.define(single(input, value_info::kName)));
    }
    // One that cannot be read does no harm unless it is used.
    std::vector<std::pair<NameSlot, std::exception_ptr>> unreadable;
    const auto initialize = [&](Bytes tensor, bool sparse) {
      const Bytes name =
          single(sparse ? single(tensor, sparse_tensor::kValues) : tensor, tensor::kName);
      const NameSlot slot = scope.own(name) == kNoSlot ? scope.define(name) : scope.own(name);
      try {
        body.constants[slot] = only_one(sparse ? tensors_.sparse(tensor) : tensors_.dense(tensor));
        body.origins[slot] = tensor.data();
      } catch (const Error& error) {
        if (error.kind() == Error::Kind::cancelled) throw;
        unreadable.emplace_back(slot, std::current_exception());
      }
    };
    for (const Bytes tensor : initializers) initialize(tensor, false);
    for (const Bytes tensor : repeated(message, graph::kSparseInitializers))
      initialize(tensor, true);
    read_nodes(repeated(message, graph::kNodes), scope);
    for (const Bytes output : repeated(message, graph::kOutputs)) {
      body.declared_outputs.push_back(read_value_info(output, problem));
      scope.add_output(single(output, value_info::kName));
    }
    put_in_order(body);
    for (const auto& [slot, failure] : unreadable) {
      if (body.last_read[slot] >= 0) std::rethrow_exception(failure);
      body.constants[slot] = Constant::of(Tensor(DType::f32, {0}));
    }
    return scope.body;
  }

  std::vector<OperatorUse> take_uses() {
    std::vector<OperatorUse> uses;
    uses.reserve(nodes_by_use_.size());
    for (auto& [use, nodes] : nodes_by_use_) {
      uses.push_back({use.first, std::ssize(nodes), use.second, std::move(nodes)});
    }
    return uses;
  }

 private:
  // All results are named first, since a node may stand before one that it reads.
  void read_nodes(const std::vector<Bytes>& messages, NameScope& scope) {
    std::vector<SourceNode>& nodes = scope.body->nodes;
    spend_nodes(std::ssize(messages));
    spend_copied(messages.size() * scope.setting.prefix.size());
    nodes.resize(messages.size());
    for (int64_t i = 0; i < std::ssize(nodes); ++i) {
      nodes[i].place = i;
      for (const Bytes name : repeated(messages[i], node::kOutputs)) {
        nodes[i].outputs.push_back(name.empty() ? kNoSlot : scope.define(name));
      }
    }
    for (size_t i = 0; i < nodes.size(); ++i) read_node(messages[i], nodes[i], scope);
    std::erase_if(nodes, [](const SourceNode& node) { return node.outputs.empty(); });
  }

  void read_node(Bytes message, SourceNode& node, NameScope& scope) {
    const Bytes name = single(message, node::kName), type = single(message, node::kType);
    const Bytes domain = plain_domain(single(message, node::kDomain));
    node.name = scope.setting.prefix;
    node.name += name.empty() ? fmt::format("{}_{}", type, node_count_) : name;
    ++node_count_;
    node.type = qualified(domain, type);
    const auto opset = scope.setting.opsets.find(domain);
    if (opset != scope.setting.opsets.end()) node.opset = opset->second;
    for (const Bytes input : repeated(message, node::kInputs)) {
      if (node.inputs.emplace_back(input.empty() ? kNoSlot : scope.find(input)) != kNoSlot) {
        node.reads.push_back(node.inputs.back());
      } else if (!input.empty()) {
        fail("node '{}' ({}) reads '{}', which nothing gives", node.name, node.type, input);
      }
    }
    while (!node.inputs.empty() && node.inputs.back() == kNoSlot) node.inputs.pop_back();
    try {
      for (const Bytes entry : repeated(message, node::kAttributes)) {
        add_attribute(entry, node, scope);
      }
      resolve(node, {domain, type, single(message, node::kOverload)}, scope);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unsupported) throw;
      node.problem = error.what();
    }
    nodes_by_use_[{node.type, node.problem}].push_back(node.name);
  }

  void resolve(SourceNode& node, const FunctionKey& key, NameScope& scope) {
    if (const auto custom = options_.operators.find(node.type);
        custom != options_.operators.end()) {
      node.custom = custom->second;
    } else if (const auto local = functions_.find(key); local != functions_.end()) {
      node.function = read_function(local->second, node, scope);
    } else {
      node.built_in = &find_operator(node);
    }
    if (node.built_in && node.built_in->prepare) prepare(node);
    if (node.built_in && node.type == "Constant" && node.outputs.size() == 1) {
      // It becomes an initializer, and the node goes.
      if (const NameSlot slot = node.outputs[0]; slot != kNoSlot) {
        scope.body->constants[slot] = only_one(constant_of(node));
        scope.body->origins[slot] = node.attributes[0].origin;
        scope.body->inline_constants.push_back(slot);
      }
      node.outputs = {};
    }
  }

  void prepare(SourceNode& node) const try {
    node.prepared = node.built_in->prepare(NodeAttributes(node), *options_.strings);
    node.attributes = std::vector<Attribute>();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::model) throw;
    fail("node '{}' ({}): {}", node.name, node.type, error.what());
  }

  // Exporters write the same few numbers hundreds of times, and each lowering would read them all.
  Constant only_one(Constant constant) {
    const Constant& first = constants_.try_emplace(constant.key(), constant).first->second;
    return first.type() == constant.type() ? first : constant;
  }

  Constant constant_of(const SourceNode& node) const {
    if (node.attributes.size() != 1) fail("node '{}' (Constant) must have one value", node.name);
    const Attribute& value = node.attributes[0];
    return value.tensor ? value.tensor : Constant::of(to_tensor(value, options_.strings.get()));
  }

  std::shared_ptr<const Body> read_function(Bytes message, const SourceNode& call,
                                            NameScope& caller) {
    spend_copied(kGrowthWhenParsed * message.size() + call.name.size() +
                 kOpsetBytes * caller.setting.opsets.size());
    CallerSetting setting{with_imports(caller.setting.opsets, repeated(message, function::kOpsets)),
                          call.name + "/", call.attributes, caller.depth};
    NameScope scope(setting, nullptr);
    for (const Bytes entry : repeated(message, function::kDefaults)) {
      setting.arguments.emplace_back(read_attribute(entry, scope)).origin = nullptr;
    }
    for (const Bytes name : repeated(message, function::kInputs)) {
      scope.body->inputs.push_back(scope.define(name));
    }
    read_nodes(repeated(message, function::kNodes), scope);
    for (const Bytes name : repeated(message, function::kOutputs)) scope.add_output(name);
    put_in_order(*scope.body);
    return scope.body;
  }

  void add_attribute(Bytes message, SourceNode& node, NameScope& scope) {
    if (const Bytes reference = single(message, attribute::kReference); !reference.empty()) {
      const Attribute* argument = find_attribute(scope.setting.arguments, reference);
      if (!argument) return;
      if (argument->graph) refuse("the graph '{}' is passed to a function", reference);
      spend_copied(bytes_of(*argument));
      Attribute& passed = node.attributes.emplace_back(*argument);
      passed.name = single(message, attribute::kName);
      if (passed.name != "value") passed.origin = nullptr;
    } else if (const auto& body =
                   node.attributes.emplace_back(read_attribute(message, scope)).graph) {
      for (const Body::Capture& capture : body->captures) node.reads.push_back(capture.outer);
    }
  }

  Attribute read_attribute(Bytes bytes, NameScope& scope) {
    using namespace attribute;
    spend_copied(sizeof(Attribute));
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): only the address counts.
    Attribute result{.origin = bytes.data()};
    int64_t type = 0;
    for (Message message(bytes); message.next();) {
      switch (message.field()) {
        case delimited(kName):
          result.name = message.bytes();
          break;
        case varint(kType):
          type = message.get_int64();
          break;
        case varint(kInteger):
        case varint(kIntegers):
        case delimited(kIntegers):
          message.append(result.integers);
          break;
        case fixed32(kReal):
        case fixed32(kReals):
          result.reals.push_back(message.get_float());
          break;
        case delimited(kReals):
          for (const float real : message.get_packed_float()) result.reals.push_back(real);
          break;
        case delimited(kString):
        case delimited(kStrings):
          result.strings.emplace_back(message.bytes());
          break;
        case delimited(kTensor):
          result.tensor = tensors_.dense(message.bytes());
          break;
        case delimited(kSparseTensor):
          result.tensor = tensors_.sparse(message.bytes());
          break;
        case delimited(kGraph):
          result.graph = read_graph(message.bytes(), NameScope(scope.setting, &scope));
          break;
        default:
          message.skip();
      }
    }
    settle_kind(result, type);
    return result;
  }

  // Some writers leave out the type, and others a value that is zero or empty.
  static void settle_kind(Attribute& attribute, int64_t type) {
    using namespace attribute_type;
    if (type == kReal) attribute.reals.resize(1);
    if (type == kInteger) attribute.integers.resize(1);
    if (type == kString) attribute.strings.resize(1);
    using enum Attribute::Kind;
    if (type == kReals || !attribute.reals.empty()) attribute.kind = reals;
    if (type == kIntegers || !attribute.integers.empty()) attribute.kind = integers;
    if (type == kStrings || !attribute.strings.empty()) attribute.kind = strings;
    if (attribute.tensor) attribute.kind = tensor;
    if (attribute.graph) attribute.kind = Attribute::Kind::graph;
    attribute.list = type >= kReals || attribute.reals.size() + attribute.integers.size() > 1;
  }

  TensorReader tensors_;
  std::unordered_map<uint64_t, Constant> constants_;  // By key.
  const SourceOptions& options_;
  Functions functions_;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>>
      nodes_by_use_;  // By type and problem.
  int64_t node_count_ = 0;
};

std::map<std::string, std::string> read_metadata(Bytes message, Bytes main) {
  std::map<std::string, std::string> metadata;
  const auto note = [&](const char* key, Bytes value) {
    if (!value.empty()) metadata[key] = value;
  };
  const int64_t version = integer_field(message, model::kVersion);
  note("onnx.model_version", version != 0 ? std::to_string(version) : "");
  note("onnx.producer_name", single(message, model::kProducer));
  note("onnx.domain", single(message, model::kDomain));
  note("onnx.doc_string", single(message, model::kDoc));
  note("onnx.graph_name", single(main, graph::kName));
  note("onnx.graph_doc_string", single(main, graph::kDoc));
  for (const Bytes entry : repeated(message, model::kMetadata)) {
    metadata[std::string(single(entry, string_entry::kKey))] = single(entry, string_entry::kValue);
  }
  return metadata;
}

TensorInfo read_port(Bytes message, std::string_view role, const Source& source) {
  std::string problem;
  TensorInfo info = read_value_info(message, problem);
  if (problem.empty()) return info;
  for (const OperatorUse& use : source.operators) {
    if (!use.problem.empty()) problem += fmt::format("; {}: {}", use.name, use.problem);
  }
  refuse("{} '{}': {}", role, info.name, problem);
}

}  // namespace

std::shared_ptr<const Body> parse_model(Source& source, const std::optional<std::string>& path,
                                        const SourceOptions& options,
                                        std::span<const Constant> borrowed) try {
  const Bytes message = fetch_structure(*source.files[0]);
  const Bytes main = single(message, model::kGraph);
  if (main.empty()) fail("the ONNX model has no graph; is the file cut off?");
  CallerSetting setting{with_imports({}, repeated(message, model::kOpsets))};
  if (setting.opsets.empty() && integer_field(message, model::kIrVersion) >= 3) {
    fail("the ONNX model names no operator set; is the file cut off?");
  }
  if (setting.opsets.empty()) setting.opsets[""] = 1;

  Parser parser(message, TensorReader(source.files, path, options, borrowed), options);
  std::shared_ptr<const Body> body = parser.read_graph(main, NameScope(setting, nullptr));
  source.operators = parser.take_uses();
  NameSlot slot = 0;
  for (const Bytes input : repeated(main, graph::kInputs)) {
    if (!body->constants[slot]) {
      source.inputs.push_back(read_port(input, "input", source));
    } else {
      TensorInfo& info = source.defaults.emplace_back(body->declared_inputs[slot]);
      info.kind = Tensor::Kind::array;
      info.is_optional = false;
    }
    ++slot;
  }
  for (const Bytes output : repeated(main, graph::kOutputs)) {
    source.outputs.push_back(read_port(output, "output", source));
  }
  source.metadata = read_metadata(message, main);
  return body;
} catch (const protozero::end_of_buffer_exception&) {
  fail("the ONNX model is cut off or damaged: a field runs past the end of its {} bytes",
       source.files[0]->bytes().size());
} catch (const protozero::exception& error) {
  fail("the ONNX model is damaged: {}", error.what());
}

}  // namespace rabbet::onnx
