// Lists a file's nodes and tensors.
#include "formats/tflite/write/writer.h"

#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/control.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tensor_uses.h"
#include "formats/tflite/write/forms.h"
#include "formats/tflite/write/new_model.h"

namespace rabbet::tflite {
namespace {

bool holds_numbers(const TensorDef& tensor) {
  return tensor.kind == TensorDef::Kind::plain && tensor.variable < 0 &&
         tensor.type.dtype != kInterned;
}

bool may_be_pure(const NodeDef& node) {
  if (node.op == nullptr || !node.problem.empty() || node.is_absorbed || !node.absorbed.empty() ||
      !callees(node).empty())
    return false;
  for (const Operators family : {kRandom, kVariables, kHashTables}) {
    for (const Operator& op : family) {
      if (&op == node.op) return false;
    }
  }
  return true;
}

void check_is_float(const TensorDef& tensor) {
  if (!tensor.problem.empty()) refuse("{}", tensor.problem);
  if (tensor.is_quantized() || (tensor.constant && tensor.constant.block_format() != nullptr)) {
    fail(Error::Kind::argument, "the model is quantized already: '{}' holds integers with scales",
         tensor.name);
  }
}

class ListedFile : public Writer {
 public:
  explicit ListedFile(const SubgraphDef& entry)
      : original_{*entry.model, listing,
                  static_cast<size_t>(&entry - entry.model->subgraphs.data()),
                  FlatTable::root(*entry.model->file, entry.model->file->bytes())} {
    traits = {.bytes = DType::i8,
              .words = DType::i16,
              .centres_words = true,
              .has_float_results = false,
              .bounds_pairs = false,
              .has_negative_scales = false,
              .block_scales = DType::f16};
    for (const FlatTable& table : original_.root.tables(model_slot::subgraphs)) list(table);
  }

  std::vector<Value> lower(Builder& builder, int64_t position,
                           std::span<const Value> operands) const override {
    const NodeDef& node = *original_.nodes[position].def;
    const SubgraphDef& graph = original_.model.subgraphs[original_.nodes[position].graph];
    Walker walker(builder, {});
    Results results = node.op->lower({walker, graph, node, {operands.begin(), operands.end()}});
    if (results.size() != node.outputs.size())
      fail("it lists {} outputs, but gives {}", node.outputs.size(), results.size());
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = store(graph.tensors[node.outputs[i]], results[i]);
    return results;
  }

  IntegerForm integer_form(int64_t node, int bits) const override {
    return tflite::integer_form(*original_.nodes[node].def, listing, node, bits);
  }

  void write(const Edition& edition, const std::string& path) const override {
    NewModel(original_, edition).write(path);
  }

 private:
  void list(const FlatTable& table) {
    const size_t index = original_.graphs.size();
    const SubgraphDef& graph = original_.model.subgraphs[index];
    if (graph.fault) fail(graph.fault->kind(), "{}", graph.fault->what());
    const TensorId first = std::ssize(listing.tensors);
    original_.graphs.push_back({table, first});

    const std::vector<TensorUse> uses = tensor_uses(graph);
    const std::vector<FlatTable> tensors = table.tables(graph_slot::tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TensorDef& tensor = graph.tensors[i];
      if (uses[i].reads + uses[i].writes > 0) check_is_float(tensor);
      original_.tensors.push_back({&tensor, tensors[i]});
      listing.tensors.push_back(
          {tensor.name, uses[i].writes == 0 && holds_numbers(tensor) ? tensor.constant : Constant(),
           tensor.variable >= 0 || uses[i].writes > 1});
    }
    const auto keep = [&](const Dims& kept) {
      for (const int64_t tensor : kept) listing.tensors[first + tensor].is_kept = true;
    };
    keep(graph.inputs);
    keep(graph.outputs);

    const std::vector<FlatTable> nodes = table.tables(graph_slot::nodes);
    for (size_t i = 0; i < nodes.size(); ++i) {
      const NodeDef& node = graph.nodes[i];
      original_.nodes.push_back({&node, nodes[i], index});
      // A node that has absorbed others no longer has the file's inputs.
      Listing::Node listed{node.name,
                           node.type,
                           nodes[i].array<int32_t>(node_slot::inputs),
                           node.outputs,
                           index != original_.entry,
                           may_be_pure(node),
                           weight_uses(graph, node)};
      for (Dims* operands : {&listed.inputs, &listed.outputs}) {
        for (int64_t& tensor : *operands) {
          if (tensor < 0) continue;
          listed.is_pure &= holds_numbers(graph.tensors[tensor]) && uses[tensor].writes <= 1;
          tensor += first;
        }
      }
      keep(node.intermediates);
      listing.nodes.push_back(std::move(listed));
    }
  }

  Original original_;
};

}  // namespace

std::unique_ptr<Writer> make_writer(const SubgraphDef& entry) {
  return std::make_unique<ListedFile>(entry);
}

}  // namespace rabbet::tflite
