// A value's id is higher than its operands', so the highest that is pending has all of its
// gradient.
#include "ops/gradient/backward.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/gradient/rules.h"

namespace rabbet {
namespace {

ValueList values_of(Builder& builder, const ValueIds& ids) {
  ValueList values;
  for (const ValueId id : ids) values.push_back({builder, id});
  return values;
}

// So many operations lead from a norm to a product, or from a product through an activation and a
// gate.
constexpr int kMostRecalled = 5;

// Composites have rules for so many operands, and are decomposed for the others.
size_t operands_with_rules(const Node& node) {
  if (node.as<Attention>()) return 3;
  if (node.as<Softmax>() || node.as<Norm>() || node.as<BlockMatMul>()) return 1;
  return is_composite(node.op) || node.as<Recurrent>() ? 0 : node.inputs.size();
}

void apply_rule(const Op& op, const Derivative& d, GradientSum& sum) {
  std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { through(primitive, d, sum); }) {
          through(primitive, d, sum);
        } else if constexpr (requires { through(primitive, d); }) {
          sum.add(through(primitive, d));
        } else {
          refuse("{} has no gradient", name_of(op));
        }
      },
      op);
}

}  // namespace

Value again(Value x) { return emit(Again{std::ssize(x.builder().graph().values)}, {x}); }

bool has_slope(const Graph& graph, const Node& node, size_t operand) {
  const auto holds_floats = [&](ValueId id) { return is_float(graph.dtype(id)); };
  if (!holds_floats(node.inputs[operand]) || std::ranges::none_of(node.outputs, holds_floats))
    return false;
  if (node.as<Resize>()) return operand == 0 || graph.dim(node.inputs[operand], 1) > 1;
  const Map* map = node.as<Map>();
  if (map == nullptr) return !node.as<Quantize>();
  using enum Opcode;
  const Opcode last = last_opcode(*map);
  return last != sign && last != floor && last != ceil && last != round && last != bitcast;
}

void prepare_gradient(Value y) {
  const Node* node = y.producer();
  if (node != nullptr && node->as<Norm>())
    inverse_deviation(Norm(*node->as<Norm>()), {y.builder(), node->inputs[0]});
}

Backward::Backward(std::vector<Value> xs)
    : xs_(std::move(xs)), builder_(xs_[0].builder()), first_(xs_[0].id()) {
  for (const Value x : xs_) {
    first_ = std::min(first_, x.id());
    arrived_.emplace(x.id(), x);
  }
}

bool Backward::varies(ValueId id) {
  const Graph& graph = builder_.graph();
  for (auto next = static_cast<ValueId>(first_ + varies_.size()); next <= id; ++next) {
    const Node* node = graph.producer(next);
    bool found = arrived_.contains(next);
    for (size_t i = 0; node != nullptr && !found && i < node->inputs.size(); ++i) {
      const ValueId operand = node->inputs[i];
      found = operand >= first_ && varies_[operand - first_] && has_slope(graph, *node, i);
    }
    varies_.push_back(found && is_float(graph.dtype(next)));
  }
  return id >= first_ && varies_[id - first_];
}

GradientSum& Backward::sum_of(Value x) {
  return (arrived_.contains(x.id()) ? arrived_ : pending_).try_emplace(x.id(), x).first->second;
}

void Backward::add(Value y, Value dy) {
  if (dy && varies(y.id())) sum_of(y).add(dy);
}

Value Backward::recalled(Value y, int depth) {
  if (depth == 0 || !varies(y.id()) || !(y.producer()->as<Map>() || is_view(*y.producer())))
    return y;
  if (recalled_.contains(y.id())) return recalled_[y.id()];
  const Node node = *y.producer();
  const Opcode opcode = is_view(node) ? Opcode::input : last_opcode(*node.as<Map>());
  // The rules of the others read their results.
  if (!is_view(node) && !is_gated(opcode) && (!is_arithmetic(opcode) || opcode == Opcode::div))
    return y;
  ValueList in = values_of(builder_, node.inputs);
  bool is_new = false;
  for (size_t i = 0; i < in.size(); ++i) {
    const Value x = in[i];
    if (!is_view(node) && x.size() < y.size()) continue;
    const bool is_factor = opcode == Opcode::mul && in.size() == 2 && varies(node.inputs[1 - i]);
    const bool is_kept = is_gated(opcode) || is_factor ||
                         (!is_view(node) && varies(x.id()) &&
                          (arrived_.contains(x.id()) || x.producer()->as<Norm>()));
    in[i] = recalled(x, depth - 1);
    if (in[i].id() == x.id() && !is_kept) return y;
    if (in[i].id() == x.id()) in[i] = again(x);
    is_new = true;
  }
  return is_new ? recalled_[y.id()] = builder_.add(node.op, in)[0] : y;
}

void Backward::pass_on(Node node) {
  spend_nodes(1);
  builder_.names = node.names;
  Derivative d{values_of(builder_, node.inputs), values_of(builder_, node.outputs)};
  ValueList dys;
  for (const ValueId id : node.outputs) {
    auto found = pending_.extract(id);
    dys.push_back(found ? found.mapped().total() : Value());
  }
  d.dy = dys[0];
  const auto is_wanted = [&](size_t i) {
    return varies(node.inputs[i]) && has_slope(builder_.graph(), node, i);
  };
  for (size_t i = operands_with_rules(node); i < d.in.size(); ++i) {
    if (!is_wanted(i)) continue;
    const auto* layer = node.as<Recurrent>();
    const std::vector<Value> same = layer ? unroll(*layer, d.in) : decompose(node.op, d.in);
    for (size_t k = 0; k < same.size(); ++k) add(same[k], dys[k]);
    return;
  }
  if (node.as<Again>()) return add(d.in[0], d.dy);
  const ValueList operands = d.in;
  const Opcode opcode = node.as<Map>() ? last_opcode(*node.as<Map>()) : Opcode::input;
  if (is_gated(opcode) || opcode == Opcode::mul || node.as<MatMul>() || node.as<Conv>() ||
      node.as<ConvTranspose>()) {
    for (Value& x : d.in) x = recalled(x, kMostRecalled);
  }
  // What a rule computes from these alone would join the forward pass, and be kept as well.
  if ((node.as<Map>() && opcode != Opcode::mul) || node.as<Softmax>() || node.as<Reduce>()) {
    for (ValueList* values : {&d.in, &d.out}) {
      for (Value& x : *values) x = x.constant() ? x : again(x);
    }
  }
  Extent start = 0;
  for (; d.operand < d.in.size(); ++d.operand) {
    if (const auto* concat = node.as<Concat>()) {
      if (is_wanted(d.operand))
        add(d.x(), slice(d.dy, concat->axis, start, d.x().dim(concat->axis)));
      start += d.x().dim(concat->axis);
    } else if (is_wanted(d.operand)) {
      apply_rule(node.op, d, sum_of(operands[d.operand]));
    }
  }
}

void Backward::run(const std::function<void(size_t, Value)>& found) {
  const Graph& graph = builder_.graph();
  // An x is whole once the first node that reads it has been passed.
  std::map<ValueId, ValueId> first_readers;
  for (auto id = static_cast<ValueId>(graph.values.size()); --id > first_;) {
    if (graph.producer(id) == nullptr) continue;
    for (const ValueId operand : graph.producer(id)->inputs) {
      if (arrived_.contains(operand)) first_readers[operand] = id;
    }
  }
  std::multimap<ValueId, size_t> open;
  for (size_t i = 0; i < xs_.size(); ++i) open.emplace(first_readers[xs_[i].id()], i);
  while (!open.empty()) {
    const auto [reader, i] = *open.rbegin();
    if (!pending_.empty() && pending_.rbegin()->first >= reader) {
      pass_on(*graph.producer(pending_.rbegin()->first));
    } else {
      open.erase(std::prev(open.end()));
      found(i, sum_of(xs_[i]).total());
    }
  }
}

std::vector<Value> gradients(const std::function<Value(std::span<const Value>)>& f,
                             std::vector<Value> xs) {
  if (xs.empty()) return xs;
  Builder& builder = xs[0].builder();
  const Names names = builder.names;
  for (Value& x : xs) x = again(x);
  const size_t inputs = builder.graph().inputs.size();
  const Value y = f(xs);
  if (builder.graph().inputs.size() != inputs)
    refuse("the gradient of a loop or a selection is not supported");
  Backward backward(xs);
  backward.add(y, full(builder, working_type(y.dtype()), y.shape(), 1));
  backward.run([&](size_t i, Value dx) {
    xs[i] = dx ? cast(dx, xs[i].dtype()) : full(builder, xs[i].dtype(), xs[i].shape(), 0);
  });
  builder.names = names;
  return xs;
}

}  // namespace rabbet
