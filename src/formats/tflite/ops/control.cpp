// Branches, loops, calls and variables.
#include "base/watch.h"
#include "formats/tflite/call.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

// A loop whose condition is known while lowering is unrolled, until so many nodes are lowered.
constexpr int64_t kUnrolledNodes = 8192;

const Subgraph& callee(const Call& call, size_t which = 0) {
  return call.lowering.model.subgraphs[callees(call.node)[which]];
}

template <class T>
const T& only_condition(std::span<const T> results) {
  if (results.size() != 1 || results[0].size() != 1) fail("the condition must be one boolean");
  return results[0];
}

Results branch(const Call& call, size_t which) {
  return call.lowering.run(callee(call, which), std::span(call.operands).subspan(1));
}

Results if_else(const Call& call) { return branch(call, call.scalar(0) ? 0 : 1); }

// An index out of range takes the last branch.
Results case_of(const Call& call) {
  const size_t count = callees(call.node).size();
  if (count == 0) fail("it has no branch");
  return branch(call, std::min<size_t>(call.scalar(0), count - 1));
}

Results composite(const Call& call) { return call.lowering.run(callee(call), call.operands); }

// Takes and gives the loop's variables, then the model's state.
HostFunction host_loop(const Subgraph& condition, const Subgraph& body) {
  return [&condition, &body](Host& host, std::span<const Tensor> operands) {
    const auto states = std::ssize(body.model->state);
    std::vector<Tensor> carried(operands.begin(), operands.end());
    for (;; carried = host.run(body, carried)) {
      check_watch();
      const std::vector<Tensor> tested = host.run(condition, carried);
      std::copy(tested.end() - states, tested.end(), carried.end() - states);
      const Tensor& go = only_condition(std::span(tested).first(tested.size() - states));
      if (!to_integers(go)[0]) return carried;
    }
  };
}

Results while_loop(const Call& call) {
  Lowering& lowering = call.lowering;
  const Subgraph &condition = callee(call, 0), &body = callee(call, 1);
  std::vector<Value> carried = call.operands;
  if (body.outputs.size() != carried.size()) {
    fail("the body takes {} variables, but gives {}", carried.size(), body.outputs.size());
  }
  for (int64_t turn = 0; turn + lowering.node_count() < kUnrolledNodes; ++turn) {
    const std::vector<Value> state = lowering.state;
    const Value go = only_condition<Value>(lowering.run(condition, carried));
    if (!go.constant()) {
      lowering.state = state;
      break;
    }
    if (!need_integers(go)[0]) return carried;
    carried = lowering.run(body, carried);
  }
  carried.insert(carried.end(), lowering.state.begin(), lowering.state.end());
  std::vector<Value> results = call.builder().call(host_loop(condition, body), carried);
  lowering.state.assign(results.begin() + std::ssize(call.operands), results.end());
  results.resize(call.operands.size());
  return results;
}

// What it assigns is already in the model's first state.
Results call_once(const Call&) { return {}; }

std::pair<std::string_view, std::string_view> resource_name(const NodeDef& handle) {
  const OptionReader options(handle);
  return {handle.options.text(options.slot("container")),
          handle.options.text(options.slot("shared_name"))};
}

Results var_handle(const Call& call) {
  if (call.node.outputs.empty()) fail("output 0 is missing");
  const int64_t position = call.lowering.model.resources.at(resource_name(call.node));
  return full(call.builder(), DType::i32, {}, static_cast<double>(position));
}

Value& variable(const Call& call) {
  if (call.input(0).kind != TensorDef::Kind::resource) fail("input 0 must be a resource");
  return call.lowering.state[checked(call.scalar(0), call.lowering.state.size(), "variable")];
}

Results read_variable(const Call& call) { return variable(call); }

Results assign_variable(const Call& call) {
  variable(call) = call[1];
  return {};
}

using enum Domain;
constexpr Operator kControlTable[] = {
    {"IF", if_else, {92, "then else"}, special},
    {"WHILE", while_loop, {93, "condition body"}, special},
    {"STABLEHLO_WHILE", while_loop, {kSecondUnion + 15, "condition body"}, special},
    {"STABLEHLO_CASE", case_of, {kSecondUnion + 23, "branches"}, special},
    {"STABLEHLO_COMPOSITE",
     composite,
     {kSecondUnion + 21, "name decomposition attributes attributes_format version"},
     special},
    {"CALL_ONCE", call_once, {103, "subgraph"}, special},
    {"VAR_HANDLE", var_handle, {111, "container shared_name"}, special},
    {"READ_VARIABLE", read_variable, {}, special},
    {"ASSIGN_VARIABLE", assign_variable, {}, special},
};

bool is(const NodeDef& node, Results (*lower)(const Call&)) {
  return node.op && node.op->lower == lower;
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
void find_resources(Model& model, const Subgraph& graph) {
  std::map<int64_t, int64_t> handles;
  for (const NodeDef& node : graph.nodes) {
    if (is(node, var_handle) && !node.outputs.empty()) {
      const auto [entry, is_new] = model.resources.emplace(resource_name(node), model.state.size());
      if (is_new) model.state.push_back(first_value({}));
      handles[node.outputs[0]] = entry->second;
    }
    const Dims& tensors = is(node, read_variable) ? node.outputs : node.inputs;
    if ((is(node, read_variable) || is(node, assign_variable)) && !node.inputs.empty() &&
        handles.contains(node.inputs[0]) && !tensors.empty() && tensors.back() >= 0) {
      model.state[handles[node.inputs[0]]] = first_value(graph.tensors[tensors.back()]);
    }
  }
}

void run_once(Model& model, const Subgraph& graph) {
  Builder builder;
  Lowering lowering(builder, model, {});
  for (const Constant& value : model.state) lowering.state.push_back(builder.constant(value));
  lowering.run(graph, {});
  for (size_t i = 0; i < model.state.size(); ++i) {
    if (!lowering.state[i].constant()) refuse("a variable's first value must be a constant");
    model.state[i] = lowering.state[i].constant();
  }
}

}  // namespace

Operators control_operators() { return kControlTable; }

Dims callees(const NodeDef& node) {
  const OptionReader options(node);
  if (is(node, if_else)) return {options.integer("then"), options.integer("else")};
  if (is(node, while_loop)) return {options.integer("condition"), options.integer("body")};
  if (is(node, case_of)) return options.list("branches");
  if (is(node, composite)) return {options.integer("decomposition")};
  if (is(node, call_once)) return {options.integer("subgraph")};
  return {};
}

void find_state(Model& model) {
  for (Subgraph& graph : model.subgraphs) {
    for (TensorDef& tensor : graph.tensors) {
      if (tensor.variable < 0) continue;
      tensor.variable = std::ssize(model.state);
      model.state.push_back(first_value(tensor));
    }
  }
  for (const Subgraph& graph : model.subgraphs) find_resources(model, graph);
  std::map<int64_t, std::string> problems;  // Of each subgraph that has been run.
  for (Subgraph& graph : model.subgraphs) {
    for (NodeDef& node : graph.nodes) {
      if (!is(node, call_once)) continue;
      const auto [entry, is_new] = problems.try_emplace(callees(node)[0]);
      try {
        if (is_new) run_once(model, model.subgraphs[entry->first]);
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::unsupported) throw;
        entry->second = error.what();
      }
      if (node.problem.empty()) node.problem = entry->second;
    }
  }
}

}  // namespace rabbet::tflite
