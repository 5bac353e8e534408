#include "ir/builder.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "base/watch.h"
#include "ir/elements.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"

namespace rabbet {
namespace {

// A Dequantize of more elements is a weight, which must stay in integers.
constexpr int64_t kMostDequantized = 1;

// `second` of `first`, as one view.
View compose(const View& first, View second) {
  Extents starts = first.starts;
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

// Its guards also keep extents from being negative.
bool is_empty(const Form& form) {
  bool empty = false;
  for (const Extent extent : form.shape) empty |= extent < 1;
  return empty;
}

// The guard holds other shapes to the limit too, also if the value is fused away.
ValueInfo checked_value(Form form) {
  ValueInfo info = value_of_form(std::move(form));
  check_tensor(info.type->dtype, info.type->shape);
  if (!info.varies) return info;
  Extent bytes = static_cast<int64_t>(size_of(info.form->dtype));
  for (const Extent extent : info.form->shape) bytes *= std::max<Extent>(extent, 1);
  static_cast<void>(bytes > limits().tensor_bytes);
  return info;
}

bool always_equal(const Form& a, const Form& b) {
  const auto same = [](Extent x, Extent y) { return always_equal(x, y); };
  return &a == &b || (a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, same));
}

bool changes_nothing(const Op& op, std::span<const Value> operands, const Form& result) {
  const bool moves = std::holds_alternative<View>(op) || std::holds_alternative<Reshape>(op) ||
                     std::holds_alternative<Concat>(op) || std::holds_alternative<Pad>(op);
  if (!moves || operands.size() != 1) return false;
  if (const auto* view = std::get_if<View>(&op)) {
    return std::ranges::is_sorted(view->axes) && view->permutes(operands[0].shape());
  }
  return operands[0].form() == result;
}

bool is_dequantized_constant(Value value) {
  const Node* producer = value.producer();
  const auto is_constant = [&](ValueId id) { return bool(value.builder().graph().constant(id)); };
  return producer != nullptr && producer->as<Dequantize>() &&
         std::ranges::all_of(producer->inputs, is_constant);
}

// A value that is known although not all operands are: sums over nothing, and pads around nothing.
bool reads_nothing(const Op& op, std::span<const Value> operands) {
  return !operands.empty() && is_empty(operands[0].form()) &&
         (std::holds_alternative<MatMul>(op) || std::holds_alternative<Conv>(op) ||
          std::holds_alternative<ConvTranspose>(op) || std::holds_alternative<FilterGradient>(op));
}

}  // namespace

void Value::fail_as_absent() { fail("a required operand is missing"); }

bool Value::is_known() const { return constant() || builder().graph().values[id_].derived; }

Value Builder::define(ValueInfo value) {
  graph_.values.push_back(std::move(value));
  return {*this, static_cast<ValueId>(graph_.values.size() - 1)};
}

Value Builder::input(Form form) {
  const Value value = define(checked_value(std::move(form)));
  graph_.inputs.push_back(value.id());
  return value;
}

Value Builder::constant(Constant constant) {
  if (const Value other = stand_in ? stand_in(constant) : Value()) return other;
  ValueId& id = constants_[constant.key()];
  if (id == KeyTable::kNone || *graph_.values[id].type != constant.type()) {
    const SharedType type = constant.shared_type();
    check_tensor(type->dtype, type->shape);
    id = define({type, -1, std::move(constant), std::make_shared<const Form>(*type)}).id();
  }
  return {*this, id};
}

Value Builder::derive(Form form, Derived derived, uint64_t kind) {
  ValueInfo info = checked_value(std::move(form));
  if (!info.varies && !derived.numbers.varies())
    return constant(Constant::of(derived.made(*info.type, derived.numbers.present())));
  // A rewrite has nobody to give it one more input.
  if (oracle_ == nullptr) {
    const Type pinned{info.form->dtype, Shape(info.form->shape)};
    return constant(Constant::of(derived.made(pinned, Dims(derived.numbers))));
  }
  const uint64_t key =
      mix(mix(mix(mix(0, kind), static_cast<uint64_t>(info.form->dtype)), info.form->shape),
          derived.numbers);
  ValueId& id = constants_[key];
  if (id == KeyTable::kNone) {
    info.derived = std::make_shared<const Derived>(std::move(derived));
    id = define(std::move(info)).id();
  }
  return {*this, id};
}

ValueList Builder::add(Op op, std::span<const Value> operands) {
  SmallVector<const Form*> given;
  for (const Value v : operands) given.push_back(&v.form());
  Results results;
  for (Form& form : infer(op, given)) {
    if (!given.empty() && always_equal(form, *given[0])) {
      const ValueInfo& like = graph_.values[operands[0].id()];
      results.push_back({.type = like.type, .form = like.form, .varies = like.varies});
    } else {
      results.push_back(checked_value(std::move(form)));
    }
  }
  return add_typed(std::move(op), operands, std::move(results));
}

ValueList Builder::copy(const Graph& from, const Node& node, std::span<const Value> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!always_equal(operands[i].form(), from.form(node.inputs[i]))) return add(node.op, operands);
  }
  Results results;
  for (const ValueId id : node.outputs) {
    const ValueInfo& like = from.values[id];
    results.push_back({.type = like.type, .form = like.form, .varies = like.varies});
  }
  return add_typed(Op(node.op), operands, std::move(results));
}

void Builder::reserve_like(const Graph& graph) {
  graph_.nodes.reserve(graph.nodes.size() + graph.nodes.size() / 4);
  nodes_.reserve(graph.nodes.size());
  constants_.reserve(graph.nodes.size());
}

ValueList Builder::add_typed(Op&& op, std::span<const Value> operands, Results&& results) {
  check_watch();
  const auto has_nothing = [](const ValueInfo& result) { return is_empty(*result.form); };
  if (std::ranges::all_of(results, has_nothing) || reads_nothing(op, operands)) {
    ValueList all;
    for (const ValueInfo& result : results) all.push_back(zeros(*result.form));
    return all;
  }
  if (changes_nothing(op, operands, *results[0].form)) return {operands[0]};

  if (std::holds_alternative<Concat>(op)) {
    ValueList parts;
    std::copy_if(operands.begin(), operands.end(), std::back_inserter(parts),
                 [](Value v) { return !is_empty(v.form()); });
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

  if (std::holds_alternative<HostCall>(op) || std::holds_alternative<Again>(op) ||
      (std::holds_alternative<Dequantize>(op) && results[0].form->size() > kMostDequantized))
    return add_node(std::move(op), operands, std::move(results));

  const auto varies = [](const ValueInfo& result) { return result.form->shape.varies(); };
  const bool fixed = !settle(op) && std::ranges::none_of(results, varies);
  // An empty operand has no data to wait for, and no kernel expects one in place of all others.
  const auto is_blank = [](Value v) { return is_empty(v.form()); };
  const auto is_given = [&](Value v) { return v.constant() || is_blank(v); };
  if (std::ranges::all_of(operands, is_given) && (fixed || std::ranges::any_of(operands, is_blank)))
    return fold(op, operands, results);
  if (fixed && results.size() == 1 && std::ranges::all_of(operands, &Value::is_known)) {
    if (std::optional<Extents> found = fold_elements(op, operands, *results[0].type))
      return {derive(*results[0].form, {*std::move(found)})};
  }
  return add_node(std::move(op), operands, std::move(results));
}

Value Builder::zeros(const Form& form) {
  const auto make = [](const Type& type, std::span<const int64_t> /*numbers*/ = {}) {
    Tensor tensor(type.dtype, type.shape);
    std::fill_n(static_cast<std::byte*>(tensor.data()), tensor.bytes(), std::byte{0});
    return tensor;
  };
  if (form.shape.varies()) {
    if (is_empty(form) && oracle_ != nullptr) return derive(form, {{}, make});
    if (!is_empty(form)) return full(*this, form.dtype, form.shape, 0);
  }
  const Type type{form.dtype, form.shape};
  return constant(Constant::decoded(type, [=] { return make(type); }));
}

ValueList Builder::fold(Op& op, std::span<const Value> operands, const Results& typed) {
  for_each_extent(op, [](Extent& extent) { extent = static_cast<int64_t>(extent); });
  SmallVector<SharedType, 2> types;
  for (const ValueInfo& result : typed)
    types.push_back(result.varies ? share({result.form->dtype, result.form->shape}) : result.type);

  // Exporters repeat the same arithmetic on shapes in every layer.
  uint64_t key = hash(op);
  for (const Value v : operands) key = mix(key, v.id());
  if (const ValueId id = constants_[key]; id != KeyTable::kNone && graph_.type(id) == *types[0]) {
    return {Value(*this, id)};
  }
  SmallVector<Constant> constants;
  for (const Value v : operands) {
    constants.push_back(v.constant() ? v.constant()
                                     : Constant::of(Tensor(v.dtype(), v.shape().present())));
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

ValueList Builder::add_node(Op&& op, std::span<const Value> operands, Results&& typed) {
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
  for (ValueInfo& result : typed) {
    result.producer = position;
    results.push_back(define(std::move(result)));
    node.outputs.push_back(results.back().id());
  }
  return results;
}

Extents Builder::elements(Value value) {
  const std::shared_ptr<const Derived> derived = graph_.values[value.id()].derived;
  if (derived && !derived->make) return derived->numbers;
  if (value.is_known() || is_empty(value.form()) || is_dequantized_constant(value))
    return elements_of(need(value));
  if (oracle_ == nullptr) refuse("a shape depends on data, which is not known here");
  Extents answer = oracle_->elements_of(value);
  graph_.values[value.id()].derived = std::make_shared<const Derived>(Derived{answer});
  return answer;
}

Tensor Builder::need(Value value) {
  if (value.constant()) return value.constant().load();
  if (is_empty(value.form())) return {value.dtype(), value.shape()};
  if (is_dequantized_constant(value))
    return evaluate(extract(graph_, {}, std::array{value.id()}), {})[0];
  if (!value.is_known()) elements(value);
  const Derived& derived = *graph_.values[value.id()].derived;
  return derived.made(value.type(), Dims(derived.numbers));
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
