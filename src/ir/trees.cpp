#include "ir/trees.h"

#include <cmath>

#include "base/allowance.h"

namespace rabbet {

Value descend_by_levels(const Trees& op, std::span<const Value> operands) {
  constexpr int64_t kNodesPerLevel = 8;
  spend_nodes(op.depth, kNodesPerLevel);
  const Value keys = operands[0], nodes = operands[1], trees = operands[2], leaves = operands[3];
  Builder& builder = keys.builder();
  const Extent rows = keys.dim(0), width = leaves.dim(1);
  const auto as_unsigned = [](Value x) { return bitcast(x, DType::u32); };
  Value at = broadcast_to(pick(trees, 1, 0), {rows, trees.dim(0)});
  const auto field = [&](int64_t index) { return gather(pick(nodes, 1, index), at, 0); };
  for (int64_t level = 0; level < op.depth; ++level) {
    const Value offset = gather_elements(keys, field(2), 1) - field(0);
    at = field(3) + cast(as_unsigned(offset) > as_unsigned(field(1)), DType::i32);
  }
  const Value votes = reshape(gather(leaves, field(0), 0), {rows, trees.dim(0) * width});
  const Value targets = slice(trees, 1, 1, 1) + positions(builder, width, 1, 2, DType::i32);
  const double neutral = op.kind == Scatter::Kind::add   ? 0
                         : op.kind == Scatter::Kind::min ? HUGE_VAL
                                                         : -HUGE_VAL;
  const Value totals =
      emit(Scatter{op.kind}, {full(builder, leaves.dtype(), {op.targets, rows}, neutral),
                              reshape(targets, {-1}), transpose(votes, {1, 0})});
  return transpose(totals, {1, 0});
}

}  // namespace rabbet
