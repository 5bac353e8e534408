#include "ir/evaluate.h"
#include "passes/catalog.h"

namespace rabbet {
namespace {

Value one_operation(Builder& builder, const Instruction& step, std::span<const Value> earlier) {
  if (step.opcode == Opcode::literal) {
    const Tensor number(step.dtype, {});
    set_element(number, 0, step.value);
    return builder.constant(Constant::of(number));
  }
  const auto arg = [&](size_t i) { return earlier[step.args[i]]; };
  if (step.opcode == Opcode::cast) return cast(arg(0), step.dtype);
  if (step.opcode == Opcode::bitcast) return bitcast(arg(0), step.dtype);
  const int arity = info(step.opcode).arity;
  return arity == 1   ? map(step.opcode, arg(0))
         : arity == 2 ? map(step.opcode, {arg(0), arg(1)})
                      : map(step.opcode, {arg(0), arg(1), arg(2)});
}

}  // namespace

Graph split_maps(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const Map* op = node.as<Map>();
    if (op == nullptr) {
      rewriter.copy(node);
      continue;
    }
    rewriter.builder().names = node.names;
    std::vector<Value> values;
    for (const Instruction& step : op->program.code) {
      values.push_back(step.opcode == Opcode::input
                           ? rewriter[node.inputs[step.args[0]]]
                           : one_operation(rewriter.builder(), step, values));
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      rewriter.set(id, broadcast_to(values[op->program.results[i]], graph.extents(id)));
    }
  }
  return rewriter.finish();
}

}  // namespace rabbet
