#include "ops/recurrent.h"

#include "base/allowance.h"
#include "base/error.h"

namespace rabbet {
namespace {

// What counts against the limit on nodes: for one unrolled cell, and for cutting out one sequence.
constexpr int64_t kNodesPerCell = 16, kNodesPerSequence = 8;

}  // namespace

Value unroll(Value x, bool reverse, const std::function<Value(Value)>& step) {
  spend_nodes(x.dim(0), kNodesPerCell);
  return stack_steps(x, reverse, step);
}

LayerResults run_layer(const RecurrentLayer& layer, Value x, CellState first) {
  const auto [h, c] = first;
  if (x.dim(0) == 0) return {full(x.builder(), x.dtype(), {0, h.dim(0), h.dim(1)}, 0), h, c};
  std::vector<Value> operands{x, layer.r, h};
  if (layer.op.cell != Recurrent::Cell::rnn) operands.push_back(c ? c : layer.bias);
  const auto named = [](std::span<const Value> results) {
    return LayerResults{results[0], results[1], results.size() > 2 ? results[2] : Value()};
  };
  if (!layer.variant) return named(x.builder().add(layer.op, operands));
  spend_nodes(x.dim(0), kNodesPerCell);
  return named(unroll_cells(layer.op, operands, *layer.variant));
}

LayerResults run_layer(const RecurrentLayer& layer, Value x, CellState first, const Dims& lengths) {
  const int64_t steps = x.dim(0);
  if (lengths == Dims(x.dim(1), steps)) return run_layer(layer, x, first);
  spend_nodes(x.dim(1), kNodesPerSequence);
  std::vector<LayerResults> parts;
  for (int64_t i = 0; i < x.dim(1); ++i) {
    const int64_t length = lengths[i];
    if (length < 0 || length > steps) fail("a sequence has length {}, of {} steps", length, steps);
    const auto own = [&](Value all) {
      if (!all) return all;
      return length > 0 ? slice(all, 0, i, 1) : full(x.builder(), all.dtype(), {1, all.dim(1)}, 0);
    };
    LayerResults& part = parts.emplace_back(
        run_layer(layer, slice(slice(x, 1, i, 1), 0, 0, length), {own(first.h), own(first.c)}));
    part.y = pad(part.y, {0, 0, 0}, {steps - length, 0, 0});
  }
  return join_layers(parts, concat);
}

LayerResults join_layers(std::span<const LayerResults> parts,
                         Value (*join)(std::span<const Value>, int64_t axis)) {
  const auto field = [&](Value LayerResults::* member, int64_t axis) {
    std::vector<Value> values;
    for (const LayerResults& part : parts) values.push_back(part.*member);
    return values[0] ? join(values, axis) : Value();
  };
  return {field(&LayerResults::y, 1), field(&LayerResults::h, 0), field(&LayerResults::c, 0)};
}

}  // namespace rabbet
