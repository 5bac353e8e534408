#include "formats/tflite/ops/variables.h"

#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

std::pair<std::string_view, std::string_view> resource_name(const NodeDef& handle) {
  return {handle.options[kVarHandleOptions.container],
          handle.options[kVarHandleOptions.shared_name]};
}

Results var_handle(const Call& call) {
  if (call.node.outputs.empty()) fail("output 0 is missing");
  const int64_t position = call.model().resources.at(resource_name(call.node));
  return full(call.builder(), DType::i32, {}, static_cast<double>(position));
}

// What it assigns is already in the model's first state.
Results call_once(const Call&) { return {}; }

Value& variable(const Call& call) {
  if (call.input(0).kind != TensorDef::Kind::resource) fail("input 0 must be a resource");
  return call.walker.state[checked(call.scalar(0), call.walker.state.size(), "variable")];
}

Results read_variable(const Call& call) { return variable(call); }

Results assign_variable(const Call& call) {
  if (call.operands.size() != 2) fail("it takes 2 inputs, but lists {}", call.operands.size());
  variable(call) = call[1];
  return {};
}

// Real zeros, or the tensor's own data.
Constant first_value(const TensorDef& tensor) {
  if (tensor.constant) return tensor.constant;
  Builder builder;
  const Value zero =
      tensor.zero ? builder.constant(tensor.zero) : full(builder, tensor.type.dtype, {}, 0);
  return broadcast_to(zero, tensor.type.shape).constant();
}

// A resource variable starts as zeros of the type that is read from it or assigned to it.
void find_resources(ModelDef& model, SubgraphDef& graph) {
  std::map<int64_t, int64_t> handles;
  for (NodeDef& node : graph.nodes) {
    if (is_operator(node, "VAR_HANDLE") && !node.outputs.empty()) {
      const auto [entry, is_new] = model.resources.emplace(resource_name(node), model.state.size());
      if (is_new) model.state.push_back(first_value({}));
      handles[node.outputs[0]] = entry->second;
    }
    const Dims& tensors = is_operator(node, "READ_VARIABLE") ? node.outputs : node.inputs;
    if (!is_operator(node, "READ_VARIABLE") && !is_operator(node, "ASSIGN_VARIABLE")) continue;
    if (node.inputs.empty() || tensors.empty() || tensors.back() < 0) continue;
    const TensorDef& tensor = graph.tensors[tensors.back()];
    // A run's strings end with the run.
    if (tensor.type.dtype == kInterned) node.problem = "a variable cannot hold strings";
    if (node.problem.empty() && handles.contains(node.inputs[0]))
      model.state[handles[node.inputs[0]]] = first_value(tensor);
  }
}

void run_once(ModelDef& model, const SubgraphDef& graph) {
  Builder builder;
  Walker walker(builder, {});
  for (const Constant& value : model.state) walker.state.push_back(builder.constant(value));
  walker.run(graph, {});
  for (size_t i = 0; i < model.state.size(); ++i) {
    if (!walker.state[i].constant()) refuse("a variable's first value must be a constant");
    model.state[i] = walker.state[i].constant();
  }
}

constexpr Operator kVariablesTable[] = {
    {"CALL_ONCE", 129, call_once, &kCallOnceOptions, Domain::special},
    {"VAR_HANDLE", 142, var_handle, &kVarHandleOptions, Domain::special},
    {"READ_VARIABLE", 143, read_variable, nullptr, Domain::special},
    {"ASSIGN_VARIABLE", 144, assign_variable, nullptr, Domain::special},
};

}  // namespace

const Operators kVariables = kVariablesTable;

void find_state(ModelDef& model) {
  for (SubgraphDef& graph : model.subgraphs) {
    for (TensorDef& tensor : graph.tensors) {
      if (tensor.variable < 0) continue;
      tensor.variable = std::ssize(model.state);
      model.state.push_back(first_value(tensor));
    }
  }
  for (SubgraphDef& graph : model.subgraphs) find_resources(model, graph);
  std::map<int64_t, std::optional<Error>> faults;  // Of each subgraph that has been run.
  for (SubgraphDef& graph : model.subgraphs) {
    for (NodeDef& node : graph.nodes) {
      if (!is_operator(node, "CALL_ONCE")) continue;
      const auto [entry, is_new] = faults.try_emplace(node.options[kCallOnceOptions.subgraph]);
      const SubgraphDef& callee = model.subgraphs[entry->first];
      std::optional<Error>& fault = entry->second;
      if (is_new) fault = fault_of([&] { run_once(model, callee); });
      if (!fault) continue;
      if (fault->kind() == Error::Kind::model) graph.fault = fault;
      if (node.problem.empty()) node.problem = fault->what();
    }
  }
}

}  // namespace rabbet::tflite
