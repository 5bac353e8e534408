#include "tune/train/batch.h"

#include <algorithm>
#include <utility>

#include "base/allowance.h"
#include "ir/cell.h"
#include "ops/axes.h"

namespace rabbet::tune {
namespace {

bool broadcasts(const Node& node) {
  return node.as<Map>() || node.as<Quantize>() || node.as<Dequantize>() || node.as<MatMul>();
}

// Those along which the primitive mixes or moves elements; empty if it is of another kind.
std::optional<Dims> mixed_axes(const Node& node) {
  return std::visit(
      []<class T>(const T& op) -> std::optional<Dims> {
        if constexpr (std::same_as<T, Reduce> || std::same_as<T, Norm> || std::same_as<T, Resize>)
          return op.axes;
        if constexpr (requires { op.axis; }) return Dims{op.axis};
        return {};
      },
      node.op);
}

class BatchRepeater {
 public:
  BatchRepeater(const Graph& graph, int64_t times)
      : graph_(graph), times_(times), values_(graph.values.size()), batched_(values_.size()) {}

  Graph run(const std::vector<bool>& batched) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      Form form = graph_.form(graph_.inputs[i]);
      if (batched[i]) form.shape[0] *= times_;
      values_[graph_.inputs[i]] = builder_.input(form);
      batched_[graph_.inputs[i]] = batched[i];
    }
    for (const Node& node : graph_.nodes) {
      builder_.names = node.names;
      const bool is_batched =
          std::ranges::any_of(node.inputs, [&](ValueId id) { return bool{batched_[id]}; });
      const ValueList results = !is_batched ? builder_.add(node.op, values_of(node.inputs))
                                : node.as<Recurrent>() ? with_more_sequences(node)
                                : takes_more(node)     ? at_once(node)
                                                       : one_by_one(node);
      for (size_t i = 0; i < results.size(); ++i) {
        values_[node.outputs[i]] = results[i];
        batched_[node.outputs[i]] = is_batched;
      }
    }
    return builder_.finish(values_of(graph_.outputs));
  }

 private:
  Value value_of(ValueId id) {
    return graph_.constant(id) ? builder_.constant(graph_.constant(id)) : values_[id];
  }
  ValueList values_of(const ValueIds& ids) {
    ValueList values;
    for (const ValueId id : ids) values.push_back(value_of(id));
    return values;
  }

  // As [times,...].
  Value stacked(ValueId id) {
    const Extents shape = joined({times_}, graph_.extents(id));
    return batched_[id] ? reshape(value_of(id), shape) : broadcast_to(value_of(id), shape);
  }
  static Value merged(Value x) {
    return x.rank() == 1 ? x
                         : reshape(x, joined({x.dim(0) * x.dim(1)}, x.shape().part(2, x.rank())));
  }

  bool takes_more(const Node& node) const {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (batched_[node.inputs[i]] && !runs_along(graph_, node, i)) return is_view(node);
    }
    return true;
  }

  ValueList at_once(const Node& node) {
    if (node.as<Reshape>()) {
      const Extents shape = joined({times_}, graph_.extents(node.outputs[0]));
      return {merged(reshape(value_of(node.inputs[0]), shape))};
    }
    if (const View* op = node.as<View>(); op != nullptr && !runs_along(graph_, node, 0)) {
      View view{joined({times_}, op->shape), {0}, joined({1}, op->steps), joined({0}, op->starts)};
      for (const int64_t axis : op->axes) view.axes.push_back(axis < 0 ? axis : axis + 1);
      return {merged(emit(std::move(view), {stacked(node.inputs[0])}))};
    }
    ValueList operands;
    for (const ValueId id : node.inputs) {
      const bool grows = runs_along(graph_, node, operands.size()) &&
                         !(broadcasts(node) && graph_.dim(id, 0) == 1);
      operands.push_back(grows && !batched_[id] ? merged(stacked(id)) : value_of(id));
    }
    return builder_.add(with_rows(node.op, graph_.dim(node.outputs[0], 0) * times_), operands);
  }

  ValueList with_more_sequences(const Node& node) {
    const Recurrent& op = *node.as<Recurrent>();
    const auto is_per_sequence = [&](size_t i) {
      return std::cmp_less_equal(i, op.cell->states()) ||
             (op.has_lengths && i + 1 == node.inputs.size());
    };
    ValueList operands;
    for (const ValueId id : node.inputs) {
      if (batched_[id] && !is_per_sequence(operands.size())) return one_by_one(node);
      operands.push_back(is_per_sequence(operands.size()) ? merged(stacked(id)) : value_of(id));
    }
    const Extents x = graph_.extents(node.inputs[0]);
    operands[0] = reshape(move_axis(stacked(node.inputs[0]), 0, 1), {x[0], times_ * x[1], x[2]});
    ValueList results = builder_.add(op, operands);
    results[0] = merged(move_axis(reshape(results[0], {x[0], times_, x[1], -1}), 1, 0));
    return results;
  }

  ValueList one_by_one(const Node& node) {
    spend_nodes(times_);
    std::vector<std::vector<Value>> parts(node.outputs.size());
    for (int64_t part = 0; part < times_; ++part) {
      ValueList operands;
      for (const ValueId id : node.inputs)
        operands.push_back(batched_[id] ? pick(stacked(id), 0, part) : value_of(id));
      Op op = node.op;
      // A replay knows a call by its function.
      if (auto* call = std::get_if<HostCall>(&op))
        call->function = std::make_shared<const HostFunction>(*call->function);
      const ValueList results = builder_.add(std::move(op), operands);
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
    }
    ValueList results;
    for (const std::vector<Value>& each : parts) results.push_back(merged(stack(each, 0)));
    return results;
  }

  const Graph& graph_;
  int64_t times_;
  Builder builder_;
  std::vector<Value> values_;
  std::vector<bool> batched_;
};

}  // namespace

bool runs_along(const Graph& graph, const Node& node, size_t operand) {
  const ValueId x = node.inputs[operand], y = node.outputs[0];
  if (graph.rank(x) == 0 || graph.rank(y) == 0) return false;
  if (node.as<Reshape>()) return true;
  if (graph.dim(x, 0) != graph.dim(y, 0)) return false;
  if (node.as<MatMul>()) return graph.rank(y) > 2 || operand % 2 == 0;
  if (broadcasts(node) || node.as<Attention>()) return true;
  if (const auto* op = node.as<CacheAttention>()) return !op->has_slots;
  if (const auto* op = node.as<View>())
    return op->axes[0] == 0 && op->starts[0] == 0 && op->steps[0] == 1;
  if (const auto* op = node.as<Gather>()) return operand == (op->axis == 0 ? 1 : 0);
  if (const std::optional<Dims> axes = mixed_axes(node)) {
    const bool is_alike = graph.dim(node.inputs[0], 0) == graph.dim(node.inputs.back(), 0);
    return std::ranges::count(*axes, 0) == 0 && (node.as<Resize>() ? operand == 0 : is_alike);
  }
  return operand == 0 && (node.as<Conv>() || node.as<ConvTranspose>() || node.as<Pool>() ||
                          node.as<Pad>() || (node.as<BlockMatMul>() && graph.rank(y) > 1));
}

Op with_rows(Op op, int64_t rows) {
  if (auto* view = std::get_if<View>(&op)) view->shape[0] = rows;
  if (auto* reshape = std::get_if<Reshape>(&op)) reshape->shape[0] = rows;
  return op;
}

Value part_of(Value x, int64_t part, int64_t parts) {
  const int64_t rows = x.dim(0) / parts;
  return slice(x, 0, part * rows, rows);
}

Graph repeat_batch(const Graph& graph, const std::vector<bool>& batched, int64_t times) {
  return BatchRepeater(graph, times).run(batched);
}

}  // namespace rabbet::tune
