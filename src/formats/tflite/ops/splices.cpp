#include "formats/tflite/ops/splices.h"

#include <algorithm>

#include "formats/tflite/operators.h"
#include "formats/tflite/ops/movement.h"
#include "formats/tflite/tensor_uses.h"
#include "ops/indexing.h"

namespace rabbet::tflite {
namespace {

// The slice's range along `axis`, if it has one and takes consecutive elements of `x`. It takes all
// of the other axes if `fits` is true when it runs.
const AxisRange* range_along(const PendingSlice& part, Value x, int64_t axis, Value& fits) {
  if (part.x.id() != x.id()) return nullptr;
  const AxisRange* found = nullptr;
  for (const AxisRange& range : part.ranges) {
    if (range.step != 1) return nullptr;
    if (range.axis == axis) {
      found = &range;
    } else {
      fits = fits & equal(range.first, 0) & equal(range.extent, extent_of(x, range.axis));
    }
  }
  return found;
}

// Takes the operands of the head's slice, those of the tail's, and the rows between them.
Results splice(const Call& call) {
  auto next = call.operands.begin();
  const auto slice_of = [&](int64_t position) {
    const NodeDef& node = call.graph.nodes[position];
    next += std::ssize(node.inputs);
    return pending_slice({call.walker, call.graph, node, {next - std::ssize(node.inputs), next}});
  };
  const PendingSlice head = slice_of(call.node.absorbed[0]), tail = slice_of(call.node.absorbed[1]);
  const Value x = call[0], rows = requantized_part(call, call.operands.size() - 1);
  const int64_t axis = normal_axis(call.option(kConcatenationOptions.axis), rows.rank());

  Value fits = full(call.builder(), DType::boolean, {}, 1);
  const AxisRange* before = range_along(head, x, axis, fits);
  const AxisRange* after = range_along(tail, x, axis, fits);
  if (before != nullptr && after != nullptr) {
    const Value start = before->extent;
    fits = fits & equal(before->first, 0) & (start >= 0) & (after->extent >= 0) &
           equal(after->first, start + extent_of(rows, axis)) &
           equal(after->first + after->extent, extent_of(x, axis));
    if (need_integers(fits)[0] != 0) return write_run(x, rows, with_rank(start, axis + 1));
  }
  return concat({head.taken(), rows, tail.taken()}, axis);
}

constexpr Operator kSplice{"CONCATENATION", 2, splice, &kConcatenationOptions, Domain::stored};

// True if `part` comes from a slice that can as well be lowered with the node at `position`.
bool can_absorb(const SubgraphDef& graph, std::span<const TensorUse> uses, int64_t position,
                int64_t part) {
  if (part < 0 || uses[part].reads != 1) return false;
  const int64_t writer = uses[part].writer;
  if (writer < 0 || writer >= position) return false;
  const auto is_settled = [&](int64_t tensor) {
    if (tensor < 0) return false;
    const TensorDef& def = graph.tensors[tensor];
    return def.variable < 0 && def.kind == TensorDef::Kind::plain &&
           uses[tensor].writes + (def.constant ? 1 : 0) == 1;
  };
  const NodeDef& node = graph.nodes[writer];
  return is_slice(node) && !node.inputs.empty() && node.outputs.size() == 1 && is_settled(part) &&
         std::ranges::all_of(node.inputs, is_settled) &&
         !needs_requantizing(graph.tensors[part], graph.tensors[graph.nodes[position].outputs[0]]);
}

}  // namespace

void find_splices(SubgraphDef& graph) {
  const std::vector<TensorUse> uses = tensor_uses(graph);
  for (int64_t position = 0; position < std::ssize(graph.nodes); ++position) {
    NodeDef& node = graph.nodes[position];
    if (node.op == nullptr || node.op->options != &kConcatenationOptions ||
        node.options[kConcatenationOptions.activation] != FusedActivation::none ||
        node.inputs.size() != 3 || node.outputs.size() != 1 ||
        !can_absorb(graph, uses, position, node.inputs[0]) ||
        !can_absorb(graph, uses, position, node.inputs[2]))
      continue;
    const Dims ends{uses[node.inputs[0]].writer, uses[node.inputs[2]].writer};
    if (graph.nodes[ends[0]].inputs[0] != graph.nodes[ends[1]].inputs[0]) continue;
    node.op = &kSplice;
    node.absorbed = ends;
    node.inputs = {node.inputs[1]};
    for (const int64_t end : ends) {
      graph.nodes[end].is_absorbed = true;
      for (const int64_t tensor : graph.nodes[end].inputs) {
        node.inputs.insert(node.inputs.end() - 1, tensor);
        graph.tensors[tensor].last_use = std::max(graph.tensors[tensor].last_use, position);
      }
    }
  }
}

}  // namespace rabbet::tflite
