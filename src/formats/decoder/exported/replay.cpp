#include "formats/decoder/exported/replay.h"

namespace rabbet::decoder {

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
