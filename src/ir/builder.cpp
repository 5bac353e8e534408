#include "ir/builder.h"

#include <algorithm>

#include "base/allowance.h"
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

bool is_empty(const Type& type) {
  bool empty = false;
  for (const int64_t extent : type.shape) empty |= extent == 0;
  return empty;
}

Constant zeros(const Type& type) {
  return Constant::decoded(type, [type] {
    Tensor tensor(type.dtype, type.shape);
    std::fill_n(static_cast<std::byte*>(tensor.data()), tensor.bytes(), std::byte{0});
    return tensor;
  });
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
  return !operands.empty() && is_empty(operands[0].type()) &&
         (std::holds_alternative<MatMul>(op) || std::holds_alternative<Conv>(op) ||
          std::holds_alternative<ConvTranspose>(op));
}

}  // namespace

void Value::fail_as_absent() { fail("a required operand is missing"); }

Value Builder::define(SharedType type, int32_t producer, Constant constant) {
  graph_.values.push_back({std::move(type), producer, std::move(constant)});
  return {*this, static_cast<ValueId>(graph_.values.size() - 1)};
}

Value Builder::input(Type type) {
  check_tensor(type.dtype, type.shape);
  const Value value = define(share(std::move(type)));
  graph_.inputs.push_back(value.id());
  return value;
}

Value Builder::constant(Constant constant) {
  ValueId& id = constants_[constant.key()];
  if (id == KeyTable::kNone || graph_.type(id) != constant.type()) {
    SharedType type = constant.shared_type();
    check_tensor(type->dtype, type->shape);
    id = define(std::move(type), -1, std::move(constant)).id();
  }
  return {*this, id};
}

ValueList Builder::add(Op op, std::span<const Value> operands) {
  SmallVector<const Type*> given;
  for (const Value v : operands) given.push_back(&v.type());
  Types types;
  for (Type& type : infer(op, given)) {
    check_tensor(type.dtype, type.shape);
    const bool same = !given.empty() && type == *given[0];
    types.push_back(same ? graph_.values[operands[0].id()].type : share(std::move(type)));
  }
  return add_typed(std::move(op), operands, std::move(types));
}

ValueList Builder::copy(const Graph& from, const Node& node, std::span<const Value> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const Type &now = operands[i].type(), &before = from.type(node.inputs[i]);
    if (&now != &before && now != before) return add(node.op, operands);
  }
  Types types;
  for (const ValueId id : node.outputs) types.push_back(from.values[id].type);
  return add_typed(Op(node.op), operands, std::move(types));
}

void Builder::reserve_like(const Graph& graph) {
  graph_.nodes.reserve(graph.nodes.size() + graph.nodes.size() / 4);
  nodes_.reserve(graph.nodes.size());
  constants_.reserve(graph.nodes.size());
}

ValueList Builder::add_typed(Op&& op, std::span<const Value> operands, Types&& types) {
  check_watch();
  const bool empty =
      std::all_of(types.begin(), types.end(), [](const SharedType& t) { return is_empty(*t); });
  if (empty || reads_nothing(op, operands)) {
    ValueList results;
    for (const SharedType& type : types) results.push_back(constant(zeros(*type)));
    return results;
  }
  if (changes_nothing(op, operands, *types[0])) return {operands[0]};
  if (std::holds_alternative<Concat>(op)) {
    ValueList parts;
    std::copy_if(operands.begin(), operands.end(), std::back_inserter(parts),
                 [](Value v) { return !is_empty(v.type()); });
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
  const auto known = [](Value v) { return v.constant() || is_empty(v.type()); };
  if (!std::holds_alternative<HostCall>(op) &&
      std::all_of(operands.begin(), operands.end(), known) &&
      !(std::holds_alternative<Dequantize>(op) && types[0]->size() > kMostDequantized)) {
    return fold(op, operands, types);
  }
  return add_node(std::move(op), operands, std::move(types));
}

ValueList Builder::fold(const Op& op, std::span<const Value> operands, const Types& types) {
  // Exporters repeat the same arithmetic on shapes in every layer.
  uint64_t key = hash(op);
  for (const Value v : operands) key = mix(key, v.id());
  if (const ValueId id = constants_[key]; id != KeyTable::kNone && graph_.type(id) == *types[0]) {
    return {Value(*this, id)};
  }
  SmallVector<Constant> constants;
  for (const Value v : operands) {
    constants.push_back(v.constant() ? v.constant() : Constant::of(Tensor(v.dtype(), v.shape())));
  }
  // A view costs nothing until it repeats elements, and a fold that is known costs nothing again.
  const bool in_place = (std::holds_alternative<View>(op) || std::holds_alternative<Reshape>(op)) &&
                        types[0]->size() <= operands[0].size();
  ValueList results;
  for (Constant& folded : Constant::fold(op, constants, types)) {
    const size_t values = graph_.values.size();
    results.push_back(constant(std::move(folded)));
    if (!in_place && graph_.values.size() > values) spend_folded(results.back().type().bytes(), 1);
  }
  if (results.size() == 1) constants_[key] = results[0].id();
  return results;
}

ValueList Builder::add_node(Op&& op, std::span<const Value> operands, Types&& types) {
  ValueIds inputs;
  uint64_t key = hash(op);
  for (const Value v : operands) {
    inputs.push_back(v.id());
    key = mix(key, v.id());
  }
  ValueList results;
  const auto position = static_cast<int32_t>(graph_.nodes.size());
  int32_t& twin = nodes_[key];
  if (twin != KeyTable::kNone && graph_.nodes[twin].inputs == inputs &&
      !std::holds_alternative<HostCall>(op)) {
    merge(graph_.nodes[twin].names, names);
    for (const ValueId id : graph_.nodes[twin].outputs) results.push_back({*this, id});
    return results;
  }
  Node& node = graph_.nodes.emplace_back();
  twin = position;
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  node.names = names;
  for (SharedType& type : types) {
    results.push_back(define(std::move(type), position));
    node.outputs.push_back(results.back().id());
  }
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
  std::vector<uint8_t> needed(graph_.values.size()), alive(graph_.nodes.size());
  for (const Value v : outputs) {
    v.builder();
    graph_.outputs.push_back(v.id());
    needed[v.id()] = true;
  }
  for (size_t n = graph_.nodes.size(); n-- > 0;) {
    const Node& node = graph_.nodes[n];
    for (const ValueId id : node.outputs) alive[n] |= needed[id];
    for (const ValueId id : node.inputs) needed[id] |= alive[n];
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
