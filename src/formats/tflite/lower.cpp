#include "formats/tflite/lower.h"

#include <algorithm>
#include <utility>

#include "base/allowance.h"
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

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

}  // namespace

Walker::Walker(Builder& builder, std::vector<Value> state, Watcher watch)
    : builder(builder),
      state(std::move(state)),
      watch_(std::move(watch)),
      outer_live_(std::exchange(builder.live, [this] { return live(); })) {}

Walker::~Walker() { builder.live = std::move(outer_live_); }

std::vector<Value> Walker::live() {
  std::vector<Value> values = outer_live_ ? outer_live_() : std::vector<Value>();
  values.insert(values.end(), state.begin(), state.end());
  for (Walk& walk : walks_) {
    std::erase_if(walk.written, [&](int64_t i) {
      return !walk.values[i] || walk.graph.tensors[i].last_use < walk.position;
    });
    for (const int64_t i : walk.written) values.push_back(walk.values[i]);
  }
  return values;
}

Value Walker::read(const Walk& walk, int64_t tensor) {
  if (tensor < 0) return {};
  if (walk.values[tensor]) return walk.values[tensor];
  const TensorDef& def = walk.graph.tensors[tensor];
  if (!def.problem.empty()) refuse("{}", def.problem);
  if (def.variable >= 0) return state[def.variable];
  if (!def.constant) fail("tensor '{}' has no data, and no earlier node writes it", def.name);
  return builder.constant(def.constant);
}

void Walker::lower(Walk& walk, const NodeDef& node) {
  if (!node.problem.empty()) refuse("{}", node.problem);
  ++node_count_;
  spend_nodes(1 + std::ssize(node.inputs) / 8 + std::ssize(node.outputs) / 8);
  std::vector<Value> operands;
  operands.reserve(node.inputs.size());
  for (const int64_t input : node.inputs) operands.push_back(read(walk, input));
  const Results results =
      node.op ? lower_call({*this, walk.graph, node, std::move(operands)})
              : Results(node.user_op(builder, operands, read_attributes(node.custom_options)));
  if (results.size() != node.outputs.size()) {
    fail("it lists {} outputs, but gives {}", node.outputs.size(), results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorDef& tensor = walk.graph.tensors[node.outputs[i]];
    const Value value = store(tensor, results[i]);
    (tensor.variable >= 0 ? state[tensor.variable] : walk.values[node.outputs[i]]) = value;
    walk.written.push_back(node.outputs[i]);
    if (watch_ && walks_.size() == 1) watch_(node.name, tensor.name, value);
  }
}

std::vector<Value> Walker::run(const Subgraph& graph, std::span<const Value> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail("a subgraph takes {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  spend_copied(graph.tensors.size() * sizeof(Value));
  Walk& walk = walks_.emplace_back(Walk{graph, std::vector<Value>(graph.tensors.size())});
  for (size_t i = 0; i < inputs.size(); ++i) {
    walk.values[graph.inputs[i]] = store(graph.tensors[graph.inputs[i]], inputs[i]);
    walk.written.push_back(graph.inputs[i]);
  }
  const Names caller = builder.names;
  for (const NodeDef& node : graph.nodes) {
    builder.names = {node.name};
    within([&] { return fmt::format("node '{}' ({})", node.name, node.type); },
           [&] { lower(walk, node); });
    ++walk.position;
  }
  builder.names = caller;
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const int64_t output : graph.outputs) outputs.push_back(read(walk, output));
  walks_.pop_back();
  return outputs;
}

std::vector<Value> lower_with_state(Builder& builder, const Subgraph& graph,
                                    std::span<const Value> operands, const Watcher& watch) {
  const auto state = operands.last(graph.model->state.size());
  Walker walker(builder, {state.begin(), state.end()}, watch);
  std::vector<Value> results = walker.run(graph, operands.first(operands.size() - state.size()));
  results.insert(results.end(), walker.state.begin(), walker.state.end());
  return results;
}

std::vector<Value> Subgraph::lower(Builder& builder, std::span<const Value> operands) const {
  return lower_with_state(builder, *this, operands, {});
}

}  // namespace rabbet::tflite
