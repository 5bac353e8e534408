#include <algorithm>

#include "passes/axis_order.h"
#include "passes/catalog.h"

namespace rabbet {
namespace {

constexpr int64_t kShortLine = 4 * kVectorFloats;

// An old value whose transpose and reshape are still to do: `base` has any shape, and holds the
// elements as they lie when the axes are in `order`.
struct Pending {
  Value base;
  Dims order;
};

template <class T, class... Others>
constexpr bool kIsOneOf = (std::is_same_v<T, Others> || ...);

bool is_computed(Value x) {
  const Node* node = x.producer();
  return node && !node->as<View>() && !node->as<Reshape>();
}

bool is_weight(Value x) {
  const Node* node = x.producer();
  return x.constant() ||
         (node && node->as<Dequantize>() && x.builder().graph().constant(node->inputs[0]));
}

// transpose(x, order). If x is equal parts side by side, and the axis that tells them apart is all
// that moves (a channel shuffle), they are joined on that axis instead, which needs no copy.
Value transposed(Value x, const Dims& order) {
  const Graph& graph = x.builder().graph();
  const Node* node = x.producer();
  if (node && node->as<Reshape>()) node = graph.producer(node->inputs[0]);
  if (!node || !node->as<Concat>()) return transpose(x, order);

  const ValueIds ids = node->inputs;
  const Extents& first = graph.extents(ids[0]);
  const Extent outer = count(first, 0, node->as<Concat>()->axis);
  Extents part = x.shape();
  size_t axis = 0;
  while (axis < part.size() && always_divides(count(part, 0, axis + 1), outer)) ++axis;
  if (axis == part.size() || !always_equal(count(part, 0, axis), outer) ||
      !always_equal(part[axis], std::ssize(ids)) ||
      std::any_of(ids.begin(), ids.end(), [&](ValueId id) { return graph.extents(id) != first; })) {
    return transpose(x, order);
  }
  part[axis] = 1;
  if (!same_layout(part, iota(x.rank()), order)) return transpose(x, order);

  std::vector<Value> parts;
  parts.reserve(ids.size());
  for (ValueId id : ids) parts.push_back(reshape({x.builder(), id}, permuted(part, order)));
  return concat(parts, inverse(order)[axis]);
}

class Canceller {
 public:
  explicit Canceller(const Graph& graph)
      : graph_(graph), rewriter_(graph), pending_(graph.values.size()) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      rewriter_.builder().names = node.names;
      const bool reorders = is_view(node) || node.as<Resize>();
      if (!reorders && std::all_of(node.inputs.begin(), node.inputs.end(),
                                   [&](ValueId id) { return is_settled(id); })) {
        add_plain(node);
      } else {
        std::visit([&](const auto& op) { carry(node, op); }, node.op);
      }
    }
    for (ValueId id : graph_.outputs) {
      if (const Node* producer = graph_.producer(id)) rewriter_.builder().names = producer->names;
      rewriter_.set(id, plain(id));
    }
    return rewriter_.finish();
  }

 private:
  Dims identity(ValueId id) const { return iota(std::ssize(graph_.extents(id))); }

  // True if nothing is put off.
  bool is_settled(ValueId id) const {
    const auto& [base, order] = pending_[id];
    return !base ||
           (std::is_sorted(order.begin(), order.end()) && base.shape() == graph_.extents(id));
  }

  const Pending& pending(ValueId id) {
    if (!pending_[id].base) pending_[id] = {rewriter_[id], identity(id)};
    return pending_[id];
  }

  // The elements of `id` as they lie in `order`, under any shape.
  Value laid(ValueId id, const Dims& order) {
    const Pending& from = pending(id);
    const Extents& shape = graph_.extents(id);
    if (same_layout(shape, from.order, order)) return from.base;
    return transposed(reshape(from.base, permuted(shape, from.order)),
                      permuted(inverse(from.order), order));
  }
  // transpose(id, order)
  Value ordered(ValueId id, const Dims& order) {
    return reshape(laid(id, order), permuted(graph_.extents(id), order));
  }
  Value plain(ValueId id) {
    if (!is_settled(id)) return ordered(id, identity(id));
    return pending_[id].base ? pending_[id].base : rewriter_[id];
  }

  // The operand whose order the others take: the largest, and of equals the latest.
  ValueId leader(const Node& node) {
    // One that can be written in any order counts as so many times its size.
    constexpr int64_t kComputedWeight = 4;
    auto weight = [&](ValueId id) {
      const Value base = pending(id).base;
      return std::pair(
          is_weight(base) ? 0 : base.size().typical() * (is_computed(base) ? kComputedWeight : 1),
          base.id());
    };
    return *std::max_element(node.inputs.begin(), node.inputs.end(),
                             [&](ValueId a, ValueId b) { return weight(a) < weight(b); });
  }

  void add(const Node& node, Op op, std::span<const Value> operands, const Dims& order) {
    const ValueList results = rewriter_.builder().add(std::move(op), operands);
    for (size_t i = 0; i < results.size(); ++i) pending_[node.outputs[i]] = {results[i], order};
  }
  // For an `op` over physical axes, all of whose operands have the result's rank.
  void add_ordered(const Node& node, Op op, const Dims& order) {
    ValueList operands;
    for (ValueId id : node.inputs) operands.push_back(ordered(id, order));
    add(node, std::move(op), operands, order);
  }

  void add_plain(const Node& node) {
    for (ValueId id : node.inputs) rewriter_.set(id, plain(id));
    rewriter_.copy(node);
  }

  // Works in the shape in which the leader was computed, to stay next to its anchor.
  void add_elementwise(const Node& node) {
    if (node.inputs.empty()) return add_plain(node);
    const Pending lead = pending(leader(node));
    const Extents shape = permuted(graph_.extents(node.outputs[0]), lead.order);
    if (shape == lead.base.shape() || count(shape) != lead.base.size() || !is_computed(lead.base) ||
        lead.base.producer()->as<Concat>()) {
      return add_ordered(node, node.op, lead.order);
    }
    ValueList operands;
    for (ValueId id : node.inputs) {
      const auto fitted =
          broadcast_across(permuted(graph_.extents(id), lead.order), shape, lead.base.shape());
      if (!fitted) return add_ordered(node, node.op, lead.order);
      operands.push_back(reshape(laid(id, lead.order), *fitted));
    }
    add(node, node.op, operands, lead.order);
  }

  void carry(const Node& node, const View& view) {
    const ValueId x = node.inputs[0];
    const Pending from = pending(x);
    const Dims order = order_after(view, from.order);
    if (view.permutes(graph_.extents(x))) {
      pending_[node.outputs[0]] = {from.base, order};
      return;
    }
    View physical{permuted(view.shape, order), permuted(view.axes, order),
                  permuted(view.steps, order), permuted(view.starts, from.order)};
    const Dims position = inverse(from.order);
    for (int64_t& axis : physical.axes) axis = axis < 0 ? axis : position[axis];
    pending_[node.outputs[0]] = {emit(std::move(physical), {ordered(x, from.order)}), order};
  }

  void carry(const Node& node, const Reshape& op) {
    const ValueId x = node.inputs[0];
    auto [from, to] = orders_across(graph_.extents(x), pending(x).order, op.shape);
    pending_[node.outputs[0]] = {laid(x, from), std::move(to)};
  }

  void carry(const Node& node, const Pad& op) {
    const Dims order = pending(node.inputs[0]).order;
    add_ordered(node, Pad{permuted(op.before, order), permuted(op.after, order), op.fill}, order);
  }

  void carry(const Node& node, const Resize& op) {
    // Axes of extent 1 that grow go before the others, so that the innermost stays innermost.
    const Extents& shape = graph_.extents(node.inputs[0]);
    Dims order = pending(node.inputs[0]).order;
    if (std::ranges::count_if(shape, [](Extent extent) { return extent != 1; }) <= 1) {
      std::stable_partition(order.begin(), order.end(), [&](int64_t a) { return shape[a] == 1; });
    }
    // Vectors lie across an axis that is kept. What was computed can be written that way at once.
    // Short lines pay for a copy, and so do many scattered points, whose tables are computed.
    const bool short_lines = graph_.dim(node.outputs[0], order.back()).typical() < kShortLine;
    const bool scattered = graph_.producer(node.inputs[1]) != nullptr &&
                           2 * graph_.size(node.outputs[0]).typical() >= count(shape).typical();
    const auto fills_vectors = [&](int64_t axis) {
      return shape[axis].typical() >= (scattered ? 2 : kVectorFloats) &&
             std::ranges::count(op.axes, axis) == 0;
    };
    if (const auto across = std::find_if(order.rbegin(), order.rend(), fills_vectors);
        across != order.rend() && std::ranges::count(op.axes, order.back()) > 0 &&
        (short_lines || scattered || is_computed(pending(node.inputs[0]).base))) {
      std::rotate(order.rbegin(), across, std::next(across));
    }
    Resize physical;
    std::vector<Value> operands{ordered(node.inputs[0], order)};
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      const auto at = std::find(op.axes.begin(), op.axes.end(), order[i]) - op.axes.begin();
      if (at == std::ssize(op.axes)) continue;
      physical.axes.push_back(i);
      operands.push_back(plain(node.inputs[1 + 2 * at]));
      operands.push_back(plain(node.inputs[2 + 2 * at]));
    }
    add(node, std::move(physical), operands, order);
  }

  void carry(const Node& node, const Gather& op) {
    const Value indices = plain(node.inputs[1]);
    const Dims from = pending(node.inputs[0]).order;
    // Rows that fill vectors are worth putting together, if most of them are then read.
    const Extents& shape = graph_.extents(node.inputs[0]);
    if (from.back() == op.axis && op.axis + 1 < std::ssize(shape) &&
        shape.back().typical() >= kVectorFloats &&
        indices.size().typical() >= shape[op.axis].typical() / 2) {
      return add_plain(node);
    }
    Dims order;
    for (int64_t axis : from) {
      if (axis != op.axis) order.push_back(axis < op.axis ? axis : axis + indices.rank() - 1);
      for (int64_t i = 0; axis == op.axis && i < indices.rank(); ++i) order.push_back(axis + i);
    }
    add(node, Gather{inverse(from)[op.axis]}, std::array{ordered(node.inputs[0], from), indices},
        order);
  }

  template <class T>
  void carry(const Node& node, const T& op) {
    if constexpr (kIsOneOf<T, Map, Quantize, Dequantize>) {
      add_elementwise(node);
    } else if constexpr (kIsOneOf<T, Reduce, Norm>) {
      const Dims order = pending(node.inputs[0]).order;
      T physical = op;
      physical.axes = permuted(inverse(order), op.axes);
      std::sort(physical.axes.begin(), physical.axes.end());
      add_ordered(node, std::move(physical), order);
    } else if constexpr (kIsOneOf<T, Concat, Softmax, Prefix>) {
      const Dims order = pending(leader(node)).order;
      T physical = op;
      physical.axis = inverse(order)[op.axis];
      add_ordered(node, physical, order);
    } else {
      add_plain(node);
    }
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::vector<Pending> pending_;
};

}  // namespace

Graph cancel_permutations(Graph graph) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_view)) return graph;
  return Canceller(graph).run();
}

}  // namespace rabbet
