// A subgraph of a parsed file, as the runtime sees a model.
#include <algorithm>

#include "base/allowance.h"
#include "formats/tflite/lower.h"
#include "formats/tflite/ops/control.h"
#include "formats/tflite/tflite.h"
#include "formats/tflite/tuning/tuning.h"
#include "formats/tflite/write/writer.h"
#include "formats/tuning.h"

namespace rabbet {
namespace tflite {
namespace {

// What a TensorInfo takes for a scale and its zero point, and for an axis of its two shapes.
constexpr size_t kBytesPerScale = sizeof(float) + sizeof(int64_t);
constexpr size_t kBytesPerAxis = sizeof(Dimension) + sizeof(int64_t);

std::vector<TensorInfo> describe_tensors(const SubgraphDef& graph, const Dims& list) {
  std::vector<TensorInfo> infos;
  std::map<std::string_view, int64_t> owners;
  for (const int64_t index : list) {
    const TensorDef& tensor = graph.tensors[index];
    if (!tensor.problem.empty()) refuse("{}", tensor.problem);
    if (tensor.kind != TensorDef::Kind::plain) {
      refuse("tensor '{}': complex and resource inputs and outputs are not supported", tensor.name);
    }
    spend_copied(sizeof(TensorInfo) + tensor.name.size() +
                 kBytesPerScale * tensor.quantization.scales.size() +
                 kBytesPerAxis * tensor.signature.size());
    // Callers tell tensors apart by name, which the format does not demand.
    const bool owns_name = owners.emplace(tensor.name, index).first->second == index;
    TensorInfo& info = infos.emplace_back(
        TensorInfo{.name = owns_name ? tensor.name : fmt::format("{}_{}", tensor.name, index),
                   .dtype = in_public(tensor.type.dtype),
                   .quantization = tensor.quantization,
                   .stored_shape = tensor.type.shape});
    for (const int64_t extent : tensor.signature) info.shape.push_back({extent});
  }
  return infos;
}

std::vector<std::pair<std::string, size_t>> positions_in(
    const Dims& list, const std::vector<std::pair<std::string, int64_t>>& names) {
  std::map<int64_t, size_t> positions;
  for (size_t i = 0; i < list.size(); ++i) positions.emplace(list[i], i);
  std::vector<std::pair<std::string, size_t>> found;
  for (const auto& [name, tensor] : names) {
    // Tools that edit a graph leave its signatures as they were.
    if (positions.contains(tensor)) found.emplace_back(name, positions[tensor]);
  }
  return found;
}

// Marks a subgraph and those that it calls. Fails if one of them has a fault.
void reach(const ModelDef& model, size_t index, std::vector<bool>& reached) {
  if (reached[index]) return;
  reached[index] = true;
  const SubgraphDef& graph = model.subgraphs[index];
  if (graph.fault) fail(graph.fault->kind(), "{}", graph.fault->what());
  for (const NodeDef& node : graph.nodes) {
    for (const int64_t callee : callees(node)) reach(model, callee, reached);
  }
}

// Those of the whole file, except what cannot run and is out of reach from `entry`.
std::vector<OperatorUse> count_operators(const ModelDef& model, size_t entry) {
  std::vector<bool> reached(model.subgraphs.size());
  reach(model, entry, reached);
  std::map<std::string_view, OperatorUse> uses;
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const NodeDef& node : model.subgraphs[i].nodes) {
      if (!reached[i] && !node.problem.empty()) continue;
      OperatorUse& use = uses.try_emplace(node.type, OperatorUse{node.type}).first->second;
      ++use.count;
      use.nodes.push_back(node.name);
      if (use.problem.empty()) use.problem = node.problem;
    }
  }
  std::vector<OperatorUse> list;
  list.reserve(uses.size());
  for (const auto& use : uses) list.push_back(use.second);
  return list;
}

class SubgraphSource : public Source {
 public:
  // `key` picks among the signatures of `subgraph`; empty means its first.
  SubgraphSource(std::shared_ptr<const ModelDef> model, size_t subgraph, std::string_view key = {})
      : model_(std::move(model)),
        graph_(model_->subgraphs[checked(subgraph, model_->subgraphs.size(), "subgraph")]),
        key_(key) {
    format = model_->is_circle ? "circle" : "tflite";
    if (const std::optional<Error> fault = fault_of([&] { describe(subgraph); })) {
      // A file is opened by its first subgraph, also on the way to another signature.
      if (!key.empty() || model_->signatures.size() < 2) fail(fault->kind(), "{}", fault->what());
      operators.push_back({fmt::format("subgraph {}", subgraph), 1, fault->what()});
    }
    state = model_->state;
    strings = model_->strings;
    metadata = model_->metadata;
    files = {model_->file};
    const auto own = std::ranges::find_if(model_->signatures, [&](const SignatureDef& signature) {
      return signature.subgraph == subgraph && (key.empty() || signature.key == key);
    });
    if (own != model_->signatures.end()) {
      signatures.push_back({own->key, positions_in(graph_.inputs, own->inputs),
                            positions_in(graph_.outputs, own->outputs)});
    }
    for (auto other = model_->signatures.begin(); other != model_->signatures.end(); ++other) {
      if (other != own) signatures.push_back({other->key});
    }
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& watch) const override {
    return lower_with_state(builder, graph_, operands, watch);
  }

  std::shared_ptr<const Source> entered_by(std::string_view key) const override {
    for (const SignatureDef& signature : model_->signatures) {
      if (signature.key == key)
        return std::make_shared<SubgraphSource>(model_, signature.subgraph, key);
    }
    return Source::entered_by(key);
  }

  std::unique_ptr<Writer> writer() const override { return make_writer(graph_); }

  std::unique_ptr<Tuning> tuning() const override {
    const size_t entry = &graph_ - model_->subgraphs.data();
    return make_tuning(model_, entry, [entry, key = key_](std::shared_ptr<const ModelDef> model) {
      return std::make_shared<SubgraphSource>(std::move(model), entry, key);
    });
  }

 private:
  void describe(size_t subgraph) {
    operators = count_operators(*model_, subgraph);
    inputs = describe_tensors(graph_, graph_.inputs);
    outputs = describe_tensors(graph_, graph_.outputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!graph_.tensors[graph_.inputs[i]].has_rank) unranked.push_back(i);
    }
  }

  std::shared_ptr<const ModelDef> model_;
  const SubgraphDef& graph_;
  std::string key_;
};

}  // namespace
}  // namespace tflite

std::shared_ptr<const Source> open_tflite(std::shared_ptr<const File> file,
                                          const SourceOptions& options, size_t subgraph) {
  return std::make_shared<tflite::SubgraphSource>(tflite::parse(std::move(file), options),
                                                  subgraph);
}

}  // namespace rabbet
