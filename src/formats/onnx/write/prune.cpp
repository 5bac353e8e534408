#include "formats/onnx/write/prune.h"

#include <algorithm>

#include "formats/onnx/fields.h"

namespace rabbet::onnx {
namespace {

using NameSet = std::unordered_set<Name>;

Name name_in(Bytes info) { return single(info, value_info::kName); }

// Gives the names that it reads of outer graphs. With `has_defaults`, an initializer that is also
// an input may be replaced by the caller.
NameSet prune_graph(GraphProto& graph, bool has_defaults) {
  NameSet read, defined, initialized;
  for (const Bytes output : repeated(graph.source, graph::kOutputs)) read.insert(name_in(output));
  const auto is_read = [&](Name name) { return !name.empty() && read.contains(name); };
  std::vector<NodeProto> kept;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    NodeProto& node = graph.nodes[i];
    // An operator of another domain may do more than give results.
    if (graph.is_sorted && node.domain.empty() && std::ranges::none_of(node.outputs, is_read))
      continue;
    for (const Name name : node.inputs) read.insert(name);
    for (const Name name : node.outputs) defined.insert(name);
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const Name name : prune_graph(*attribute.graph, has_defaults)) read.insert(name);
    }
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);

  for (const InitializerProto& each : graph.initializers) initialized.insert(each.name);
  std::erase_if(graph.initializers,
                [&](const InitializerProto& each) { return !is_read(each.name); });
  std::erase_if(graph.inputs, [&](Bytes info) {
    return initialized.contains(name_in(info)) && !(has_defaults && is_read(name_in(info)));
  });
  for (const Bytes info : graph.inputs) defined.insert(name_in(info));
  std::erase_if(graph.value_infos, [&](Bytes info) {
    return !is_read(name_in(info)) && !defined.contains(name_in(info));
  });
  std::erase_if(read,
                [&](Name name) { return defined.contains(name) || initialized.contains(name); });
  return read;
}

}  // namespace

void prune(ModelProto& model) {
  constexpr int64_t kFirstWithDefaults = 4;
  prune_graph(model.graph, integer_field(model.source, model::kIrVersion) >= kFirstWithDefaults);
  model.ir_version = std::max(model.ir_version, kFirstWithDefaults);
}

}  // namespace rabbet::onnx
