#include "formats/tflite/lower.h"

#include <algorithm>
#include <utility>

#include "base/allowance.h"
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// Long lists of inputs and outputs count against the limit on nodes too.
constexpr int64_t kOperandsPerNode = 8;

// Moves the real and the imaginary parts alike.
Results lower_by_parts(const Call& call) {
  std::array<Results, 2> parts;
  for (const int part : {0, 1}) {
    Call half = call;
    for (size_t i = 0; i < half.operands.size(); ++i) {
      if (half.has(i) && half.input(i).kind == TensorDef::Kind::complex) {
        half.operands[i] = pick(half.operands[i], 0, part);
      }
    }
    parts[part] = call.node.op->lower(half);
  }
  for (size_t i = 0; i < parts[0].size(); ++i) {
    if (call.output(i).kind != TensorDef::Kind::complex) continue;
    parts[0][i] = stack(std::array{parts[0][i], parts[1][i]}, 0);
  }
  return parts[0];
}

Results lower_call(const Call& call) {
  const Operator& op = *call.node.op;
  const bool has_complex = std::ranges::any_of(call.node.inputs, [&](int64_t index) {
    return index >= 0 && call.graph.tensors[index].kind == TensorDef::Kind::complex;
  });
  if (!has_complex || op.domain == Domain::special) return op.lower(call);
  if (op.domain != Domain::stored) refuse("complex operands are not supported");
  return lower_by_parts(call);
}

// One subgraph being lowered.
class Walk {
 public:
  Walk(Walker& walker, const SubgraphDef& graph, const Watcher& watch)
      : walker_(walker),
        graph_(graph),
        watch_(watch),
        values_(graph.tensors.size()),
        liveness_(walker.builder, [this](const Dims& tensors, std::vector<Value>& live) {
          for (const int64_t tensor : tensors) live.push_back(values_[tensor]);
        }) {}

  std::vector<Value> run(std::span<const Value> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      write(graph_.inputs[i], store(graph_.tensors[graph_.inputs[i]], inputs[i]));
    }
    Builder& builder = walker_.builder;
    const Names caller = builder.names;
    for (const NodeDef& node : graph_.nodes) {
      builder.names = {node.name};
      within([&] { return fmt::format("node '{}' ({})", node.name, node.type); },
             [&] { lower(node); });
      liveness_.move_to(&node + 1 - graph_.nodes.data());
    }
    builder.names = caller;
    return read(graph_.outputs);
  }

 private:
  Value read(int64_t tensor) const {
    if (tensor < 0) return {};
    if (values_[tensor]) return values_[tensor];
    const TensorDef& def = graph_.tensors[tensor];
    if (!def.problem.empty()) refuse("{}", def.problem);
    if (def.variable >= 0) return walker_.state[def.variable];
    if (!def.constant) fail("tensor '{}' has no data, and no earlier node writes it", def.name);
    return walker_.builder.constant(def.constant);
  }

  std::vector<Value> read(const Dims& tensors) const {
    std::vector<Value> values;
    values.reserve(tensors.size());
    for (const int64_t tensor : tensors) values.push_back(read(tensor));
    return values;
  }

  void write(int64_t tensor, Value value) {
    values_[tensor] = value;
    liveness_.wrote(tensor, graph_.tensors[tensor].last_use);
  }

  void lower(const NodeDef& node) {
    if (!node.problem.empty()) refuse("{}", node.problem);
    if (node.is_absorbed) return;
    spend_nodes(1 + std::ssize(node.inputs) / kOperandsPerNode +
                std::ssize(node.outputs) / kOperandsPerNode);
    std::vector<Value> operands = read(node.inputs);
    const Results results = node.op ? lower_call({walker_, graph_, node, std::move(operands)})
                                    : Results(node.user_op(walker_.builder, operands,
                                                           read_attributes(node.custom_options)));
    if (results.size() != node.outputs.size()) {
      fail("it lists {} outputs, but gives {}", node.outputs.size(), results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorDef& tensor = graph_.tensors[node.outputs[i]];
      const Value value = store(tensor, results[i]);
      if (tensor.variable >= 0) {
        walker_.state[tensor.variable] = value;
      } else {
        write(node.outputs[i], value);
      }
      if (watch_) watch_(node.name, tensor.name, value);
    }
  }

  Walker& walker_;
  const SubgraphDef& graph_;
  const Watcher& watch_;
  std::vector<Value> values_;  // One a tensor.
  Liveness liveness_;
};

}  // namespace

Walker::Walker(Builder& builder, std::vector<Value> state)
    : builder(builder),
      state(std::move(state)),
      live_state_(builder, [this](const Dims& /*slots*/, std::vector<Value>& live) {
        live.insert(live.end(), this->state.begin(), this->state.end());
      }) {}

std::vector<Value> Walker::run(const SubgraphDef& graph, std::span<const Value> inputs,
                               const Watcher& watch) {
  if (graph.fault) fail(graph.fault->kind(), "{}", graph.fault->what());
  if (inputs.size() != graph.inputs.size()) {
    fail("a subgraph takes {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  spend_copied(graph.tensors.size() * sizeof(Value));
  return Walk(*this, graph, watch).run(inputs);
}

std::vector<Value> lower_with_state(Builder& builder, const SubgraphDef& graph,
                                    std::span<const Value> operands, const Watcher& watch) {
  const auto state = operands.last(graph.model->state.size());
  Walker walker(builder, {state.begin(), state.end()});
  std::vector<Value> results =
      walker.run(graph, operands.first(operands.size() - state.size()), watch);
  results.insert(results.end(), walker.state.begin(), walker.state.end());
  return results;
}

}  // namespace rabbet::tflite
