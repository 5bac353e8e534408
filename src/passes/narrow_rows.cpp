// A classifier of texts reads one token's row, so its last layer need compute no other. A row is
// the last axis.
#include <algorithm>

#include "passes/catalog.h"

namespace rabbet {
namespace {

// Of each of so many groups of rows, `count` from `start` on.
struct SomeRows {
  Extent groups, start, count;

  bool operator==(const SomeRows&) const = default;
};

Extent rows_in(const Graph& graph, ValueId id) {
  return count(graph.extents(id), 0, std::max<int64_t>(graph.rank(id) - 1, 0));
}

// Empty unless the node is a slice along one axis before the last.
std::optional<SomeRows> sliced_rows(const Graph& graph, const Node& node) {
  const View* view = node.as<View>();
  if (view == nullptr) return {};
  const Extents& from = graph.extents(node.inputs[0]);
  const int64_t rank = std::ssize(from);
  if (view->axes != iota(rank) || std::ranges::count(view->steps, 1) != rank) return {};
  const int64_t axis = std::ranges::mismatch(from, view->shape).in1 - from.begin();
  if (axis + 1 >= rank || from.part(axis + 1, rank) != view->shape.part(axis + 1, rank)) return {};
  const Extent inner = count(from, axis + 1, rank - 1);
  return SomeRows{count(from, 0, axis), view->starts[axis] * inner, view->shape[axis] * inner};
}

// Whether an operand has a row for each of the result's. The others are the same for all rows.
bool has_own_rows(const Graph& graph, const Node& node, size_t operand) {
  return node.as<Map>() ? rows_in(graph, node.inputs[operand]) != 1 : operand == 0;
}

bool works_by_rows(const Graph& graph, const Node& node) {
  const ValueId y = node.outputs[0];
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (has_own_rows(graph, node, i) && rows_in(graph, node.inputs[i]) != rows_in(graph, y))
      return false;
  }
  if (node.outputs.size() != 1 || graph.rank(y) < 2) return false;
  if (const Norm* op = node.as<Norm>()) return op->axes == Dims{graph.rank(y) - 1};
  if (node.as<MatMul>())
    return node.inputs.size() == 2 &&
           count(graph.extents(node.inputs[1]), 0, graph.rank(y) - 2) == 1;
  return node.as<Map>() || node.as<Reshape>() || node.as<BlockMatMul>();
}

// For each value, the only rows that are read, if it is worth computing no others.
std::vector<std::optional<SomeRows>> wanted_rows(const Graph& graph) {
  std::vector<std::optional<SomeRows>> wanted(graph.values.size());
  std::vector<bool> is_read(wanted.size());
  const auto read = [&](ValueId id, const std::optional<SomeRows>& rows) {
    wanted[id] = !is_read[id] || wanted[id] == rows ? rows : std::nullopt;
    is_read[id] = true;
  };
  for (const ValueId id : graph.outputs) read(id, {});
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!works_by_rows(graph, *node)) {
      for (const ValueId id : node->outputs) wanted[id].reset();
    }
    const auto rows = node->as<View>() ? sliced_rows(graph, *node) : wanted[node->outputs[0]];
    for (size_t i = 0; i < node->inputs.size(); ++i)
      read(node->inputs[i], has_own_rows(graph, *node, i) ? rows : std::nullopt);
  }
  return wanted;
}

}  // namespace

Graph narrow_rows(const Graph& graph) {
  const std::vector<std::optional<SomeRows>> wanted = wanted_rows(graph);
  const auto is_narrow = [&](ValueId id) { return wanted[id] && graph.producer(id) != nullptr; };
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    const ValueId y = node.outputs[0];
    rewriter.builder().names = node.names;
    if (node.as<View>() && is_narrow(node.inputs[0])) {
      rewriter.set(y, reshape(rewriter[node.inputs[0]], graph.extents(y)));
    } else if (const std::optional<SomeRows>& rows = wanted[y]) {
      ValueList operands = rewriter.operands(node);
      for (size_t i = 0; i < operands.size(); ++i) {
        if (!has_own_rows(graph, node, i)) continue;
        Value& x = operands[i];
        if (!is_narrow(node.inputs[i]))
          x = slice(reshape(x, {rows->groups, -1, x.dim(-1)}), 1, rows->start, rows->count);
        x = with_rank(reshape(x, {-1, x.dim(-1)}), graph.rank(y));
      }
      rewriter.set(y,
                   node.as<Reshape>() ? operands[0] : rewriter.builder().add(node.op, operands)[0]);
    } else {
      rewriter.copy(node);
    }
  }
  return rewriter.finish();
}

}  // namespace rabbet
