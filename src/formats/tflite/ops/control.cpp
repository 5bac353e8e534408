#include "formats/tflite/ops/control.h"

#include "base/watch.h"
#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

// A loop whose condition is known while lowering is unrolled, until so many nodes are lowered.
constexpr int64_t kUnrolledNodes = 8192;

const Subgraph& callee(const Call& call, size_t which = 0) {
  return call.model().subgraphs[callees(call.node)[which]];
}

template <class T>
const T& only_condition(std::span<const T> results) {
  if (results.size() != 1 || results[0].size() != 1) fail("the condition must be one boolean");
  return results[0];
}

Results branch(const Call& call, size_t which) {
  return call.walker.run(callee(call, which), std::span(call.operands).subspan(1));
}

Results if_else(const Call& call) { return branch(call, call.scalar(0) ? 0 : 1); }

// An index out of range takes the last branch.
Results case_of(const Call& call) {
  const size_t count = callees(call.node).size();
  if (count == 0) fail("it has no branch");
  return branch(call, std::min<size_t>(call.scalar(0), count - 1));
}

Results composite(const Call& call) { return call.walker.run(callee(call), call.operands); }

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
  Walker& walker = call.walker;
  const Subgraph &condition = callee(call, 0), &body = callee(call, 1);
  std::vector<Value> carried = call.operands;
  if (body.outputs.size() != carried.size()) {
    fail("the body takes {} variables, but gives {}", carried.size(), body.outputs.size());
  }
  for (int64_t turn = 0; turn + walker.node_count() < kUnrolledNodes; ++turn) {
    const std::vector<Value> state = walker.state;
    const Value go = only_condition<Value>(walker.run(condition, carried));
    if (!go.constant()) {
      walker.state = state;
      break;
    }
    if (!need_integers(go)[0]) return carried;
    carried = walker.run(body, carried);
  }
  carried.insert(carried.end(), walker.state.begin(), walker.state.end());
  std::vector<Value> results = call.builder().call(host_loop(condition, body), carried);
  walker.state.assign(results.begin() + std::ssize(call.operands), results.end());
  results.resize(call.operands.size());
  return results;
}

constexpr Operator kControlTable[] = {
    {"IF", if_else, {92, "then else"}, Domain::special},
    {"WHILE", while_loop, {93, "condition body"}, Domain::special},
    {"STABLEHLO_WHILE", while_loop, {kSecondUnion + 15, "condition body"}, Domain::special},
    {"STABLEHLO_CASE", case_of, {kSecondUnion + 23, "branches"}, Domain::special},
    {"STABLEHLO_COMPOSITE",
     composite,
     {kSecondUnion + 21, "name decomposition attributes attributes_format version"},
     Domain::special},
};

}  // namespace

const Operators kControl = kControlTable;

Dims callees(const NodeDef& node) {
  const OptionReader options(node);
  if (is_lowered_by(node, if_else)) return {options.integer("then"), options.integer("else")};
  if (is_lowered_by(node, while_loop))
    return {options.integer("condition"), options.integer("body")};
  if (is_lowered_by(node, case_of)) return options.list("branches");
  if (is_lowered_by(node, composite)) return {options.integer("decomposition")};
  if (node.op && node.op->name == "CALL_ONCE") return {options.integer("subgraph")};
  return {};
}

}  // namespace rabbet::tflite
