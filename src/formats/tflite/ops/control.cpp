#include "formats/tflite/ops/control.h"

#include <algorithm>

#include "base/watch.h"
#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

// A loop whose condition is known while lowering is unrolled, until so many nodes are lowered.
// From there on the host runs it, so that a long loop does not make a graph as long.
constexpr int64_t kUnrolledNodes = 8192;

const SubgraphDef& callee(const Call& call, int64_t index) { return call.model().subgraphs[index]; }

template <class T>
const T& only_condition(std::span<const T> results) {
  if (results.size() != 1 || results[0].size() != 1) fail("the condition must be one boolean");
  return results[0];
}

Results branch(const Call& call, int64_t subgraph) {
  return call.walker.run(callee(call, subgraph), std::span(call.operands).subspan(1));
}

Results if_else(const Call& call) {
  return branch(call,
                call.option(call.scalar(0) ? kIfOptions.then_branch : kIfOptions.else_branch));
}

// An index out of range takes the last branch.
Results case_of(const Call& call) {
  const Dims branches = call.option(kStablehloCaseOptions.branches);
  if (branches.empty()) fail("it has no branch");
  return branch(call, branches[std::min<size_t>(call.scalar(0), branches.size() - 1)]);
}

Results composite(const Call& call) {
  const SubgraphDef& body = callee(call, call.option(kStablehloCompositeOptions.decomposition));
  return call.walker.run(body, call.operands);
}

// Takes and gives the loop's variables, then the model's state.
HostFunction host_loop(const SubgraphDef& condition, const SubgraphDef& body) {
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

Results run_loop(const Call& call, const SubgraphDef& condition, const SubgraphDef& body) {
  Walker& walker = call.walker;
  std::vector<Value> carried = call.operands;
  if (body.outputs.size() != carried.size()) {
    fail("the body takes {} variables, but gives {}", carried.size(), body.outputs.size());
  }
  for (int64_t turn = 0; turn + walker.node_count < kUnrolledNodes; ++turn) {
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

template <const auto& options>
Results while_loop(const Call& call) {
  return run_loop(call, callee(call, call.option(options.condition)),
                  callee(call, call.option(options.body)));
}

constexpr Operator kControlTable[] = {
    {"IF", 118, if_else, &kIfOptions, Domain::special},
    {"WHILE", 119, while_loop<kWhileOptions>, &kWhileOptions, Domain::special},
    {"STABLEHLO_WHILE", 200, while_loop<kStablehloWhileOptions>, &kStablehloWhileOptions,
     Domain::special},
    {"STABLEHLO_CASE", 209, case_of, &kStablehloCaseOptions, Domain::special},
    {"STABLEHLO_COMPOSITE", 206, composite, &kStablehloCompositeOptions, Domain::special},
};

}  // namespace

const Operators kControl = kControlTable;

Dims callees(const NodeDef& node) {
  const NodeOptions& options = node.options;
  const OptionsTable* table = node.op ? node.op->options : nullptr;
  if (table == &kIfOptions)
    return {options[kIfOptions.then_branch], options[kIfOptions.else_branch]};
  if (table == &kWhileOptions)
    return {options[kWhileOptions.condition], options[kWhileOptions.body]};
  if (table == &kStablehloWhileOptions) {
    return {options[kStablehloWhileOptions.condition], options[kStablehloWhileOptions.body]};
  }
  if (table == &kStablehloCaseOptions) return options[kStablehloCaseOptions.branches];
  if (table == &kStablehloCompositeOptions) {
    return {options[kStablehloCompositeOptions.decomposition]};
  }
  if (table == &kCallOnceOptions) return {options[kCallOnceOptions.subgraph]};
  return {};
}

}  // namespace rabbet::tflite
