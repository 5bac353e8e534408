#include "ir/builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

// A Dequantize of more elements is a weight, which must stay in integers.
constexpr int64_t kMostDequantized = 1;

// `second` of `first`, as one view.
View compose(const View& first, View second) {
  Dims starts = first.starts;
  for (size_t axis = 0; axis < first.axes.size(); ++axis) {
    if (first.axes[axis] >= 0) starts[first.axes[axis]] += second.starts[axis] * first.steps[axis];
  }
  for (size_t i = 0; i < second.axes.size(); ++i) {
    const int64_t axis = second.axes[i];
    if (axis < 0) continue;
    second.steps[i] *= first.steps[axis];
    second.axes[i] = first.axes[axis];
  }
  second.starts = std::move(starts);
  return second;
}

bool changes_nothing(const Op& op, std::span<const Value> operands, const Type& result) {
  if (operands.size() != 1 || operands[0].type() != result) return false;
  if (const auto* view = std::get_if<View>(&op)) {
    return view->permutes(result.shape) && std::is_sorted(view->axes.begin(), view->axes.end());
  }
  return std::holds_alternative<Reshape>(op) || std::holds_alternative<Concat>(op) ||
         std::holds_alternative<Pad>(op);
}

// A value that is known although not all operands are: sums over nothing, and pads around nothing.
bool reads_nothing(const Op& op, std::span<const Value> operands) {
  return !operands.empty() && operands[0].size() == 0 &&
         (std::holds_alternative<MatMul>(op) || std::holds_alternative<Conv>(op) ||
          std::holds_alternative<ConvTranspose>(op));
}

}  // namespace

Builder& Value::builder() const {
  if (builder_ == nullptr) fail("a required operand is missing");
  return *builder_;
}
const Type& Value::type() const { return builder().graph().type(id_); }
const Constant& Value::constant() const { return builder().graph().constant(id_); }
const Node* Value::producer() const { return builder().graph().producer(id_); }

Value Builder::define(ValueInfo info) {
  graph_.values.push_back(std::move(info));
  return {*this, static_cast<ValueId>(graph_.values.size() - 1)};
}

Value Builder::input(Type type) {
  count(type.shape);
  const Value value = define({std::move(type)});
  graph_.inputs.push_back(value.id());
  return value;
}

Value Builder::constant(Constant constant) {
  const auto [entry, fresh] = constants_.try_emplace(constant.key());
  if (!fresh && graph_.type(entry->second) == constant.type()) return {*this, entry->second};
  const Value value = define({constant.type(), -1, std::move(constant)});
  entry->second = value.id();
  return value;
}

std::vector<Value> Builder::add(Op op, std::span<const Value> operands) {
  check_watch();
  std::vector<const Type*> operand_types(operands.size());
  std::transform(operands.begin(), operands.end(), operand_types.begin(),
                 [](Value v) { return &v.type(); });
  std::vector<Type> types = infer(op, operand_types);
  const bool pure = !std::holds_alternative<HostCall>(op);
  std::vector<Value> results;
  results.reserve(types.size());

  const bool empty =
      std::all_of(types.begin(), types.end(), [](const Type& t) { return t.size() == 0; });
  if (empty || reads_nothing(op, operands)) {
    for (const Type& type : types) {
      results.push_back(constant(Constant::decoded(type, [type] {
        Tensor zeros(type.dtype, type.shape);
        std::fill_n(static_cast<std::byte*>(zeros.data()), zeros.bytes(), std::byte{0});
        return zeros;
      })));
    }
    return results;
  }
  if (pure && changes_nothing(op, operands, types[0])) return {operands[0]};
  if (std::holds_alternative<Concat>(op)) {
    std::vector<Value> parts;
    std::copy_if(operands.begin(), operands.end(), std::back_inserter(parts),
                 [](Value v) { return v.size() > 0; });
    if (parts.size() < operands.size()) return add(std::move(op), parts);
  }
  if (const Node* producer = operands.size() == 1 ? operands[0].producer() : nullptr) {
    const auto source = [&] { return std::array{Value(*this, producer->inputs[0])}; };
    if (std::holds_alternative<Reshape>(op) && producer->as<Reshape>())
      return add(std::move(op), source());
    if (auto* view = std::get_if<View>(&op); view != nullptr && producer->as<View>()) {
      return add(compose(*producer->as<View>(), std::move(*view)), source());
    }
  }

  // An empty input has no data to wait for.
  const auto known = [](Value v) { return v.constant() || v.size() == 0; };
  if (pure && std::all_of(operands.begin(), operands.end(), known) &&
      !(std::holds_alternative<Dequantize>(op) && types[0].size() > kMostDequantized)) {
    std::vector<Constant> constants;
    constants.reserve(operands.size());
    for (const Value v : operands) {
      constants.push_back(v.constant() ? v.constant() : Constant::of(Tensor(v.dtype(), v.shape())));
    }
    for (Constant& folded : Constant::fold(op, std::move(constants), types)) {
      results.push_back(constant(std::move(folded)));
    }
    return results;
  }

  Node node{std::move(op), {}, {}, names};
  uint64_t key = hash(node.op);
  node.inputs.reserve(operands.size());
  for (const Value v : operands) {
    node.inputs.push_back(v.id());
    key = mix(key, v.id());
  }
  const auto position = static_cast<int32_t>(graph_.nodes.size());
  const int32_t twin = pure ? nodes_.try_emplace(key, position).first->second : position;
  if (twin != position && graph_.nodes[twin].inputs == node.inputs) {
    merge(graph_.nodes[twin].names, names);
    for (const ValueId id : graph_.nodes[twin].outputs) results.emplace_back(*this, id);
    return results;
  }
  for (Type& type : types) {
    count(type.shape);
    results.push_back(define({std::move(type), position}));
    node.outputs.push_back(results.back().id());
  }
  graph_.nodes.push_back(std::move(node));
  return results;
}

Tensor Builder::need(Value value) {
  if (value.constant()) return value.constant().load();
  if (value.size() == 0) return {value.dtype(), value.shape()};
  const Node* producer = value.producer();
  if (producer != nullptr && producer->as<Dequantize>() &&
      std::all_of(producer->inputs.begin(), producer->inputs.end(),
                  [&](ValueId id) { return bool(graph_.constant(id)); })) {
    return evaluate(extract(graph_, {}, std::array{value.id()}), {})[0];
  }
  if (oracle_ == nullptr) refuse("a shape depends on data, which is not known here");
  return oracle_->value_of(value);
}

std::vector<Value> Builder::call(const HostFunction& function, std::span<const Value> operands) {
  if (oracle_ == nullptr) refuse("a shape depends on data, which is not known here");
  return oracle_->call(*this, function, operands);
}

// In place, since every pass ends here for each new shape. Dead values stay, with no producer.
Graph Builder::finish(std::span<const Value> outputs) {
  std::vector<bool> needed(graph_.values.size()), alive(graph_.nodes.size());
  for (const Value v : outputs) {
    v.builder();
    graph_.outputs.push_back(v.id());
    needed[v.id()] = true;
  }
  for (size_t n = graph_.nodes.size(); n-- > 0;) {
    const Node& node = graph_.nodes[n];
    for (const ValueId id : node.outputs) alive[n] = alive[n] || needed[id];
    for (const ValueId id : node.inputs) needed[id] = needed[id] || alive[n];
  }
  int32_t kept = 0;
  for (int32_t n = 0; n < std::ssize(alive); ++n) {
    for (const ValueId id : graph_.nodes[n].outputs)
      graph_.values[id].producer = alive[n] ? kept : -1;
    if (alive[n] && kept++ != n) graph_.nodes[kept - 1] = std::move(graph_.nodes[n]);
  }
  graph_.nodes.erase(graph_.nodes.begin() + kept, graph_.nodes.end());
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id]) graph_.values[id].constant = {};
  }
  return std::move(graph_);
}

}  // namespace rabbet
