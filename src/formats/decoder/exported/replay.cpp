#include "formats/decoder/exported/replay.h"

#include <algorithm>

namespace rabbet::decoder {

bool depends_on(Value y, Value x) {
  const Graph& graph = x.builder().graph();
  std::vector<bool> depends(graph.values.size());
  depends[x.id()] = true;
  for (const Node& node : graph.nodes) {
    const bool reads =
        std::ranges::any_of(node.inputs, [&](ValueId id) { return bool(depends[id]); });
    for (const ValueId id : node.outputs) depends[id] = depends[id] || reads;
  }
  return depends[y.id()];
}

Value operand_of(Value y, size_t operand) { return {y.builder(), y.producer()->inputs[operand]}; }

std::optional<size_t> only_varying_operand(Value y) {
  std::optional<size_t> found;
  for (size_t i = 0; y.producer() != nullptr && i < y.producer()->inputs.size(); ++i) {
    if (operand_of(y, i).constant()) continue;
    if (found) return {};
    found = i;
  }
  return found;
}

Value replay(std::span<const Link> chain, Value x) {
  Builder& builder = x.builder();
  const Names outer_names = builder.names;
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
    const Node node = *link->result.producer();
    ValueList operands;
    for (const ValueId id : node.inputs) operands.push_back({builder, id});
    const int64_t rank = operands[link->operand].rank();
    builder.names = node.names;
    while (x.rank() > rank) x = squeeze(x, 0);
    operands[link->operand] = with_rank(x, rank);
    x = builder.add(node.op, operands)[0];
  }
  builder.names = outer_names;
  return x;
}

}  // namespace rabbet::decoder
