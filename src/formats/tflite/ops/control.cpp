#include "formats/tflite/ops/control.h"

#include <algorithm>

#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/hoisting.h"
#include "ops/loop.h"

namespace rabbet::tflite {
namespace {

const SubgraphDef& callee(const Call& call, int64_t index) { return call.model().subgraphs[index]; }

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

struct WhileLoop {
  const SubgraphDef &condition, &body;

  Value test(Walker& walker, std::span<const Value> variables) const {
    const std::vector<Value> results = walker.run(condition, variables);
    if (results.size() != 1 || results[0].size() != 1) fail("the condition must be one boolean");
    return cast(results[0], DType::boolean);
  }

  // Asks for each condition that depends on data.
  std::vector<Value> unroll(Walker& walker, std::vector<Value> variables) const {
    const Liveness carried(walker.builder, [&](const Dims& /*slots*/, std::vector<Value>& live) {
      live.insert(live.end(), variables.begin(), variables.end());
    });
    while (need_integers(test(walker, variables))[0] != 0) {
      spend_nodes(1);
      variables = walker.run(body, variables);
    }
    return variables;
  }

  // It is not if its condition depends on data.
  bool is_short(const Call& call) const {
    bool ends = false;
    lower_aside([&](Builder& aside) {
      Walker walker(aside, stand_ins(aside, call.walker.state));
      std::vector<Value> variables = stand_ins(aside, call.operands);
      for (int64_t turn = 0;; ++turn) {
        const Value go = test(walker, variables);
        if (!go.constant()) return;
        ends = need_integers(go)[0] == 0;
        if (ends || turn == kShortLoop) return;
        variables = walker.run(body, variables);
      }
    });
    return ends;
  }
};

// Variables that the body passes on are fixed, so weights among them stay constants. The others are
// carried, and after them the model's state. A turn is the body and then the condition.
Results while_on_host(const Call& call, const WhileLoop& loop) {
  LoopOperands operands{.go = loop.test(call.walker, call.operands)};
  uint64_t key = mix(mix(0, loop.condition.id), loop.body.id);
  const std::vector<TensorUse> uses = tensor_uses(loop.body);
  std::vector<bool> is_fixed;
  std::vector<Value> unchanged;
  std::vector<const NodeDef*> hoisted;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const Value x = call.stored(i);
    const int64_t tensor = loop.body.inputs[i];
    is_fixed.push_back(loop.body.outputs[i] == tensor && uses[tensor].writes == 1);
    std::optional<HoistedProduct> product;
    if (is_fixed[i] && !x.constant() &&
        loop.condition.tensors[loop.condition.inputs[i]].last_use < 0)
      product = hoist_product(call.walker, loop.body, uses, tensor, x);
    if (product) hoisted.push_back(product->node);
    if (is_fixed[i]) unchanged.push_back(x);
    (is_fixed[i] ? operands.fixed : operands.carried).push_back(product ? product->rows : x);
    key = mix(key, product.has_value());
  }
  std::vector<Value>& state = call.walker.state;
  operands.carried.insert(operands.carried.end(), state.begin(), state.end());

  const auto unpack = [is_fixed](const std::vector<Value>& carried, const std::vector<Value>& fixed,
                                 std::vector<Value>& state_after) {
    std::vector<Value> variables(is_fixed.size());
    auto next_carried = carried.begin(), next_fixed = fixed.begin();
    for (size_t i = 0; i < variables.size(); ++i)
      variables[i] = is_fixed[i] ? *next_fixed++ : *next_carried++;
    state_after.assign(next_carried, carried.end());
    return variables;
  };
  const auto turn = [loop, is_fixed, unpack, hoisted](Builder& builder, const LoopOperands& given) {
    Walker walker(builder, {});
    walker.hoisted = hoisted;
    const std::vector<Value> next =
        walker.run(loop.body, unpack(given.carried, given.fixed, walker.state));
    walker.hoisted.clear();
    LoopResults results;
    for (size_t i = 0; i < next.size(); ++i) {
      if (!is_fixed[i]) results.carried.push_back(next[i]);
    }
    const Liveness variables(builder, [&](const Dims& /*slots*/, std::vector<Value>& live) {
      live.insert(live.end(), next.begin(), next.end());
    });
    results.go = loop.test(walker, next);
    results.carried.insert(results.carried.end(), walker.state.begin(), walker.state.end());
    return results;
  };
  return unpack(loop_on_host(call.builder(), {key, turn}, operands).carried, unchanged, state);
}

Results run_loop(const Call& call, const WhileLoop& loop) {
  const size_t variables = call.operands.size();
  if (loop.body.inputs.size() != variables || loop.body.outputs.size() != variables) {
    fail("the body takes {} of {} variables, and gives {}", loop.body.inputs.size(), variables,
         loop.body.outputs.size());
  }
  const bool unrolls = call.builder().stand_in || (may_unroll() && loop.is_short(call));
  return unrolls ? Results(loop.unroll(call.walker, call.operands)) : while_on_host(call, loop);
}

template <const auto& options>
Results while_loop(const Call& call) {
  return run_loop(call, {callee(call, call.option(options.condition)),
                         callee(call, call.option(options.body))});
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
