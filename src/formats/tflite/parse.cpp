// The model's structure: buffers, subgraphs, nodes, signatures and metadata.
#include <algorithm>

#include "base/allowance.h"
#include "formats/tflite/metadata.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/control.h"
#include "formats/tflite/ops/hash_tables.h"
#include "formats/tflite/ops/splices.h"
#include "formats/tflite/ops/variables.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tensors.h"

namespace rabbet::tflite {
namespace {

constexpr uint32_t kSchemaVersion = 3;
// In the old field of one byte, it stands for any code that is as large or larger.
constexpr int kLargestSmallCode = 127;

class Parser {
 public:
  Parser(ModelDef& model, const SourceOptions& options)
      : model_(model),
        options_(options),
        file_(model.file->bytes()),
        root_(FlatTable::root(*model.file, file_)) {}

  void parse() {
    const uint32_t version = root_.scalar<uint32_t>(model_slot::version);
    if (!model_.is_circle && version != kSchemaVersion) {
      refuse("TFLite version {} is not {}", version, kSchemaVersion);
    }
    codes_ = root_.tables(model_slot::codes);
    for (const FlatTable& buffer : root_.tables(model_slot::buffers)) {
      model_.buffers.push_back(
          payload(buffer, buffer_slot::data, buffer_slot::offset, buffer_slot::size));
    }
    graphs_ = root_.tables(model_slot::subgraphs);
    for (const FlatTable& table : graphs_) model_.subgraphs.push_back(subgraph(table));
    if (model_.subgraphs.empty()) fail("the model has no subgraph");
    for (const FlatTable& table : root_.tables(model_slot::signatures)) {
      model_.signatures.push_back(signature(table));
    }
    read_metadata();
  }

 private:
  // Bytes in the vector at `slot`, or, in a large file, at an offset and of a size. Not fetched.
  Bytes payload(const FlatTable& table, int slot, int offset_slot, int size_slot) const {
    const auto offset = table.scalar<uint64_t>(offset_slot);
    const auto size = table.scalar<uint64_t>(size_slot);
    if (offset <= 1) return table.range(slot);
    if (offset > file_.size() || size > file_.size() - offset) {
      fail(
          "the file is damaged or cut off: a buffer of {} bytes at byte {} does not fit its {} "
          "bytes",
          size, offset, file_.size());
    }
    return file_.subspan(offset, size);
  }

  Dims tensor_list(const FlatTable& table, int slot, const SubgraphDef& graph,
                   bool optional = false) {
    Dims list = table.array<int32_t>(slot);
    for (const int64_t index : list) {
      if (optional && index == -1) continue;
      const TensorDef& tensor = graph.tensors[checked(index, graph.tensors.size(), "tensor")];
      if (tensor.is_damaged) fail("{}", tensor.problem);
    }
    return list;
  }

  SubgraphDef subgraph(const FlatTable& table) {
    SubgraphDef graph{.model = &model_};
    if (std::optional<Error> fault = fault_of([&] { read_subgraph(graph, table); })) {
      graph.nodes.clear();
      graph.fault = std::move(fault);
    }
    return graph;
  }

  void read_subgraph(SubgraphDef& graph, const FlatTable& table) {
    if (model_.is_circle && table.flag(graph_slot::data_format)) {
      refuse("circle's channels-first data format is not supported");
    }
    const std::vector<FlatTable> tensors = table.tables(graph_slot::tensors);
    const std::vector<FlatTable> nodes = table.tables(graph_slot::nodes);
    spend_nodes(std::ssize(nodes));
    spend_copied(sizeof(SubgraphDef) + tensors.size() * sizeof(TensorDef));
    graph.tensors = parse_tensors(model_, tensors, model_.buffers);
    const auto place = [&] { return fmt::format("subgraph {}", model_.subgraphs.size()); };
    graph.inputs = within(place, [&] { return tensor_list(table, graph_slot::inputs, graph); });
    graph.outputs = within(place, [&] { return tensor_list(table, graph_slot::outputs, graph); });
    for (int64_t i = 0; i < std::ssize(nodes); ++i) {
      graph.nodes.push_back(within([&] { return fmt::format("node {} of {}", i, place()); },
                                   [&] { return node(nodes[i], graph); }));
      for (const int64_t input : graph.nodes.back().inputs) {
        if (input >= 0) graph.tensors[input].last_use = i;
      }
    }
    for (const int64_t output : graph.outputs) graph.tensors[output].last_use = std::ssize(nodes);
    find_splices(graph);
  }

  NodeDef node(const FlatTable& table, const SubgraphDef& graph) {
    NodeDef node;
    node.inputs = tensor_list(table, node_slot::inputs, graph, true);
    node.outputs = tensor_list(table, node_slot::outputs, graph);
    node.intermediates = tensor_list(table, node_slot::intermediates, graph);
    node.custom_options = model_.file->fetch(
        payload(table, node_slot::custom, node_slot::custom_offset, node_slot::custom_size));
    identify(
        node,
        codes_[checked(table.scalar<uint32_t>(node_slot::code), codes_.size(), "operator code")]);
    node.name = node.outputs.empty() ? fmt::format("{}_{}", node.type, graph.nodes.size())
                                     : graph.tensors[node.outputs[0]].name;
    if (node.op && node.op->options) read_options(node, table);
    for (const int64_t callee : callees(node)) checked(callee, graphs_.size(), "subgraph");
    for (const Dims* list : {&node.inputs, &node.outputs}) {
      for (const int64_t index : *list) {
        if (index >= 0 && node.problem.empty()) node.problem = graph.tensors[index].problem;
      }
    }
    spend_copied(node.name.size() + node.problem.size());
    return node;
  }

  void identify(NodeDef& node, const FlatTable& table) const {
    // Circle's own codes are negative, so the larger of the two fields is not the code.
    const int wide = table.scalar<int32_t>(code_slot::code);
    const int small = int{table.scalar<int8_t>(code_slot::small_code)};
    const int code = wide >= kLargestSmallCode || small == 0 ? wide : small;
    const bool is_custom = code == kCustomCode;
    if (is_custom) {
      node.type = table.text(code_slot::custom_name);
      if (const auto user_op = options_.operators.find(node.type);
          user_op != options_.operators.end()) {
        node.user_op = user_op->second;
        return;
      }
      node.op = find_custom(node.type);
    } else {
      node.op = find_builtin(code, model_.is_circle);
      node.type =
          node.op ? std::string(node.op->name) : missing_builtin_name(code, model_.is_circle);
    }
    if (!node.op) node.problem = why_unsupported(node.type, is_custom);
  }

  static void read_options(NodeDef& node, const FlatTable& table) {
    const OptionsTable& expected = *node.op->options;
    const bool second = expected.tag.in_union == OptionsUnion::second;
    const int tag = table.scalar<uint8_t>(second ? node_slot::second_tag : node_slot::tag);
    FlatTable fields;
    if (tag == expected.tag.number) {
      fields = table.table(second ? node_slot::second_options : node_slot::options);
    } else if (tag != 0) {
      fail("{} takes options of kind {}, but has kind {}", node.type, expected.tag.number, tag);
    }
    node.options = {expected.tag, fields};
    if (const int slots = fields.slots(); slots > expected.slots) {
      node.problem = fmt::format("option {} is not understood; those that are: {}", slots - 1,
                                 expected.names.data());
    }
  }

  static SignatureDef signature(const FlatTable& table) {
    SignatureDef signature{std::string(table.text(signature_slot::key)),
                           table.scalar<uint32_t>(signature_slot::subgraph)};
    const auto read = [&](int slot, auto& names) {
      for (const FlatTable& entry : table.tables(slot)) {
        names.emplace_back(entry.text(tensor_map_slot::name),
                           entry.scalar<uint32_t>(tensor_map_slot::tensor));
      }
    };
    read(signature_slot::inputs, signature.inputs);
    read(signature_slot::outputs, signature.outputs);
    return signature;
  }

  void read_metadata() {
    const std::string_view description = root_.text(model_slot::description);
    if (!description.empty()) model_.metadata["description"] = description;
    for (const FlatTable& entry : root_.tables(model_slot::metadata)) {
      if (entry.text(metadata_entry_slot::name) != "TFLITE_METADATA") continue;
      const Bytes data = model_.buffers[checked(entry.scalar<uint32_t>(metadata_entry_slot::buffer),
                                                model_.buffers.size(), "buffer")];
      model_.described = data;
      model_.metadata.merge(describe(*model_.file, data));
    }
  }

  ModelDef& model_;
  const SourceOptions& options_;
  Bytes file_;
  FlatTable root_;
  std::vector<FlatTable> codes_, graphs_;
};

// What lies under a subgraph once those that it calls are inlined.
struct Unfolded {
  int levels = 0;  // 0 if this is not yet known, and -1 while it is being found.
  int64_t nodes = 0;
};

Unfolded unfold(ModelDef& model, size_t index, int depth, std::vector<Unfolded>& known) {
  if (known[index].levels < 0) {
    model.subgraphs[index].fault.emplace(Error::Kind::model,
                                         fmt::format("subgraph {} calls itself", index));
    return {};
  }
  check_nesting(depth + std::max(known[index].levels, 1));
  if (known[index].levels > 0) return known[index];
  known[index].levels = -1;
  Unfolded all{1, 0};
  for (const NodeDef& node : model.subgraphs[index].nodes) {
    int64_t largest = 0;
    for (const int64_t callee : callees(node)) {
      const auto [levels, nodes] = unfold(model, callee, depth + 1, known);
      all.levels = std::max(all.levels, 1 + levels);
      largest = std::max(largest, nodes);
    }
    all.nodes = checked_add(all.nodes, 1 + largest);
  }
  foresee_nodes(all.nodes - std::ssize(model.subgraphs[index].nodes));
  return known[index] = all;
}

}  // namespace

size_t checked(int64_t index, size_t size, std::string_view thing) {
  if (index < 0 || static_cast<size_t>(index) >= size) {
    fail("{} index {} is out of range: there are {}", thing, index, size);
  }
  return index;
}

std::shared_ptr<const ModelDef> parse(std::shared_ptr<const File> file,
                                      const SourceOptions& options) {
  auto model = std::make_shared<ModelDef>();
  model->is_circle = file->bytes()[4] == std::byte{'C'};
  model->file = std::move(file);
  model->options = options;
  model->strings = options.strings;
  Parser(*model, options).parse();
  std::vector<Unfolded> known(model->subgraphs.size());
  for (size_t i = 0; i < known.size(); ++i) unfold(*model, i, 0, known);
  find_hash_tables(*model);
  find_state(*model);
  return model;
}

}  // namespace rabbet::tflite
