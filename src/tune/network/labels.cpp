#include "tune/network/labels.h"

#include <set>

#include "ir/evaluate.h"
#include "passes/pattern_matching.h"

namespace rabbet::tune {
namespace {

// The labels of a zero, which any factor suits, and of what has no factor.
constexpr int64_t kZero = 0, kFixed = 1;

Tensor uniform(size_t rank, int64_t label) {
  return from_integers(DType::i64, Shape(rank, 1), {&label, 1});
}

Tensor expanded(const Tensor& field, const Shape& shape) {
  Tensor result(DType::i64, shape);
  copy_strided(result.data(), dense_strides(shape), field.data(), broadcast_strides(field.shape()),
               shape, sizeof(int64_t));
  return result;
}

// Leaves one label along an axis. Gives nothing if `merge` gives a negative one.
Tensor merged_along(const Tensor& field, int64_t axis,
                    const std::function<int64_t(int64_t, int64_t)>& merge) {
  const Around around(field.shape(), axis);
  Shape shape = field.shape();
  shape[axis] = 1;
  Dims result(around.outer * around.inner, kZero);
  const std::span<const int64_t> labels = field.as<int64_t>();
  for (int64_t outer = 0, at = 0; outer < around.outer; ++outer) {
    for (int64_t index = 0; index < around.extent; ++index) {
      for (int64_t& kept : std::span(result).subspan(outer * around.inner, around.inner)) {
        const int64_t label = labels[at++];
        if (label != kept && label != kZero) kept = kept == kZero ? label : merge(kept, label);
        if (kept < 0) return {};
      }
    }
  }
  return from_integers(DType::i64, shape, result);
}

Tensor compacted(Tensor field) {
  for (int64_t axis = std::ssize(field.shape()) - 1; axis >= 0; --axis) {
    if (Tensor less = merged_along(field, axis, [](int64_t, int64_t) { return -1; })) field = less;
  }
  return field;
}

Dims varying_axes(const Tensor& field) {
  Dims axes = iota(std::ssize(field.shape()));
  std::erase_if(axes, [&](int64_t axis) { return field.shape()[axis] == 1; });
  return axes;
}

}  // namespace

Labels::Labels(const Survey& survey, const Regions& regions, std::span<const Weights> layers)
    : sets_(2), is_pinned_{true, true} {
  std::set<TensorId> product_inputs;
  for (const auto& [node, product] : regions.products) {
    labels_[product->y] = fresh(survey.type(product->y).shape, product->y_axis);
    if (std::isfinite(product->high)) ceilings.emplace_back(product->y, product->high);
    if (product_inputs.insert(product->x).second && !regions.is_made[product->x])
      labels_[product->x] = fresh(survey.type(product->x).shape, product->x_axis);
  }
  for (const auto& [node, link] : regions.links) {
    const Bounds bounds = link.lowered.bounds();
    const bool has_ceiling = bounds.low == 0 && std::isfinite(bounds.high);
    if (has_ceiling) ceilings.emplace_back(link.lowered.outputs[0], bounds.high);
    follow(link.lowered, has_ceiling);
  }
  for (const Weights& weights : layers) {
    for (const Product& product : weights.products) {
      Dims others = iota(std::ssize(survey.type(product.x).shape));
      others.erase(others.begin() + product.x_axis);
      labels_[product.x] = collapsed(labels_[product.x], others);
      if (!weights.is_shared) continue;
      pin(product.x);
      pin(product.y);
    }
  }

  std::set<TensorId> scaled;  // Those whose factors may be measured, or undone by a node.
  for (const Origin& origin : regions.origins) scaled.insert(origin.tensor);
  for (int64_t node = 0; node < std::ssize(survey.nodes()); ++node) {
    const auto form = regions.forms.find(node);
    const bool reads_shape =
        form != regions.forms.end() && form->second == IntegerForm::Kind::shape_only;
    if (reads_shape || regions.links.contains(node) || regions.products.contains(node)) continue;
    scaled.insert(survey.nodes()[node].inputs.begin(), survey.nodes()[node].inputs.end());
  }
  for (const auto& [id, field] : labels_) {
    if (!product_inputs.contains(id) && (scaled.contains(id) || survey.tensors()[id].is_kept))
      make_vector(id);
  }
}

std::optional<int64_t> Labels::axis(TensorId id) const {
  const Dims axes = varying_axes(labels_.at(id));
  return axes.empty() ? std::nullopt : std::optional(axes[0]);
}

Dims Labels::of(TensorId id) const {
  Dims labels = to_integers(labels_.at(id));
  for (int64_t& label : labels) label = sets_.find(label);
  return labels;
}

Labels::Field Labels::fresh(const Shape& shape, int64_t axis) {
  Shape extents(shape.size(), 1);
  extents[axis] = shape[axis];
  Field field(DType::i64, extents);
  for (int64_t& label : field.as<int64_t>()) label = sets_.add();
  is_pinned_.resize(sets_.size());
  return field;
}

// A set that is pinned stays apart from kFixed's, since it still has readers of its own.
int64_t Labels::join(int64_t a, int64_t b) {
  if (a == kZero || b == kZero) return std::max(a, b);
  const bool pinned = is_pinned(a) || is_pinned(b);
  if (a != kFixed && b != kFixed) sets_.join(a, b);
  if (pinned) is_pinned_[sets_.find(std::max(a, b))] = true;
  return std::max(a, b);
}

void Labels::pin(const Field& field) {
  for (const int64_t label : field.as<int64_t>()) is_pinned_[sets_.find(label)] = true;
}

Labels::Field Labels::joined(const Field& a, const Field& b) {
  Shape shape = a.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = std::max(shape[axis], b.shape()[axis]);
  Field result = expanded(a, shape);
  const Field other = expanded(b, shape);
  for (int64_t i = 0; i < result.size(); ++i)
    result.as<int64_t>()[i] = join(result.as<int64_t>()[i], other.as<int64_t>()[i]);
  return result;
}

Labels::Field Labels::collapsed(const Field& field, const Dims& axes) {
  Field result = field;
  for (const int64_t axis : axes)
    result = merged_along(result, axis, [&](int64_t a, int64_t b) { return join(a, b); });
  return result;
}

void Labels::follow(const Lowered& lowered, bool may_clamp) {
  const Graph& graph = lowered.graph;
  std::vector<Field> fields;
  fields.reserve(graph.values.size());
  for (ValueId id = 0; id < std::ssize(graph.values); ++id)
    fields.push_back(uniform(graph.rank(id), kFixed));
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto found = labels_.find(lowered.inputs[i]);
    if (found != labels_.end()) fields[graph.inputs[i]] = found->second;
  }
  for (const Node& node : graph.nodes) {
    const ValueId x = node.inputs[0];
    const auto* reduce = node.as<Reduce>();
    Field& result = fields[node.outputs[0]];
    const bool is_last = node.outputs[0] == graph.outputs[0];
    if (may_clamp && is_last && Expr(graph, node).is(Opcode::clamp)) {
      result = fields[x];
    } else if (node.as<Map>()) {
      result = through_map(graph, node, fields);
    } else if (is_move(node) || node.as<Gather>()) {
      result = through_move(graph, node, fields);
    } else if (node.as<Pool>()) {
      result = collapsed(fields[x], axes_between(1, graph.rank(x) - 1));
    } else if (const auto* resize = node.as<Resize>()) {
      result = collapsed(fields[x], resize->axes);
    } else if (reduce && reduce->kind != Reduce::Kind::product &&
               is_float(graph.dtype(node.outputs[0]))) {
      result = collapsed(fields[x], reduce->axes);
    } else {
      for (const ValueId id : node.inputs) pin(fields[id]);
    }
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    labels_[lowered.outputs[i]] = fields[graph.outputs[i]];
}

Labels::Field Labels::through_map(const Graph& graph, const Node& node,
                                  std::span<const Field> fields) {
  using enum Opcode;
  const Expr y(graph, node);
  const auto operand = [&](size_t i) {
    if (y[i].number() == 0) return uniform(y.shape().size(), kZero);
    return y[i].is_value() ? fields[y[i].id()] : uniform(y.shape().size(), kFixed);
  };
  const auto is_any = [&](std::initializer_list<Opcode> opcodes) {
    return std::ranges::any_of(opcodes, [&](Opcode opcode) { return y.is(opcode); });
  };
  if (is_any({add, sub, min, max})) return joined(operand(0), operand(1));
  if (y.is(clamp)) return joined(operand(0), joined(operand(1), operand(2)));
  if (y.is(select)) return joined(operand(1), operand(2));
  if (y.is(mul)) {
    // The factor goes with the larger of the two; the other is a gate or a slope.
    const auto size = [&](size_t i) {
      return y[i].is_constant() ? 0 : int64_t{count(y[i].shape())};
    };
    const size_t larger = size(1) > size(0) ? 1 : 0;
    pin(operand(1 - larger));
    return operand(larger);
  }
  if (is_any({less, less_equal})) {
    joined(operand(0), operand(1));
  } else {
    for (const ValueId id : node.inputs) pin(fields[id]);
  }
  return uniform(y.shape().size(), kFixed);
}

Labels::Field Labels::through_move(const Graph& graph, const Node& node,
                                   std::span<const Field> fields) {
  std::vector<Tensor> operands;
  for (const ValueId id : node.inputs) operands.push_back(expanded(fields[id], graph.shape(id)));
  if (const auto* gather = node.as<Gather>()) {
    const ValueId data = node.inputs[0], indices = node.inputs[1];
    if (graph.constant(indices)) {
      operands[1] = graph.constant(indices).load();
    } else {
      operands = {expanded(collapsed(fields[data], {gather->axis}), graph.shape(data)),
                  expanded(uniform(graph.rank(indices), 0), graph.shape(indices))};
    }
  }
  const Field result = compacted(evaluate(node.op, operands)[0]);
  // Parts that are joined along another axis than their channels may have other extents in a run.
  const auto* concat = node.as<Concat>();
  const auto is_flat = [&](ValueId id) { return fields[id].shape()[concat->axis] == 1; };
  return concat && std::ranges::any_of(node.inputs, is_flat) ? collapsed(result, {concat->axis})
                                                             : result;
}

// An axis has the same extent in every run if each index is a channel of its own.
void Labels::make_vector(TensorId id) {
  Field& field = labels_[id];
  const Dims axes = varying_axes(field);
  std::set<int64_t> seen;
  const auto is_new = [&](int64_t label) { return label == kZero || seen.insert(label).second; };
  if (axes.size() == 1 && axes[0] > 0 && std::ranges::all_of(field.as<int64_t>(), is_new)) return;
  pin(field);
  field = uniform(field.shape().size(), kFixed);
}

}  // namespace rabbet::tune
