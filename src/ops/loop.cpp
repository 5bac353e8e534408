#include "ops/loop.h"

#include <algorithm>
#include <limits>

#include "base/allowance.h"
#include "base/error.h"
#include "ops/arithmetic.h"

namespace rabbet {
namespace {

constexpr int64_t kUnrolledNodes = 1 << 16;

bool is_blank(Value x) {
  return x.dtype() == DType::boolean && x.rank() == kBlankRank && x.dim(0) == 0 && x.dim(1) == 0 &&
         x.dim(2) == 0;
}

// The Scatter that gives `x` or what it is a reshaping of, if there is one.
const Node* scatter_behind(Value x) {
  const Node* node = x.producer();
  if (node != nullptr && node->as<Reshape>()) node = Value(x.builder(), node->inputs[0]).producer();
  return node != nullptr && node->as<Scatter>() ? node : nullptr;
}

// Only a Scatter from an input straight to a result works in place, so several in a row become one.
Value with_one_scatter(Value x) {
  Builder& builder = x.builder();
  Value data = x;
  std::vector<Value> indices, updates;
  while (const Node* node = scatter_behind(data)) {
    const Value operand(builder, node->inputs[0]);
    if (node->as<Scatter>()->kind != Scatter::Kind::replace ||
        (!indices.empty() && operand.shape() != data.shape()))
      break;
    data = operand;
    indices.emplace_back(builder, node->inputs[1]);
    updates.emplace_back(builder, node->inputs[2]);
  }
  if (indices.size() < 2) return x;
  std::ranges::reverse(indices);
  std::ranges::reverse(updates);
  for (Value& each : indices) each = cast(each, DType::i64);
  return reshape(
      emit(Scatter{Scatter::Kind::replace}, {data, concat(indices, 0), concat(updates, 0)}),
      x.shape());
}

// What `x` has after `old`, if it is that with more behind it in memory; otherwise absent. Its
// first axis is the one that grows.
Value appended_to(Value old, Value x) {
  const Node* node = x.producer();
  if (node == nullptr || !node->as<Concat>() || node->inputs[0] != old.id()) return {};
  const int64_t axis = node->as<Concat>()->axis;
  if (count(x.shape(), 0, axis) != 1) return {};
  std::vector<Value> parts;
  for (const ValueId id : std::span(node->inputs).subspan(1)) parts.emplace_back(x.builder(), id);
  const Value more = concat(parts, axis);
  return reshape(more, more.shape().part(axis, more.rank()));
}

// The body as `take_turns` wants it.
class Turn : public Function {
 public:
  Turn(LoopBody body, const LoopOperands& operands)
      : layout{operands.carried.size(), operands.scanned.size(), body.stacks, bool(operands.go)},
        body_(std::move(body)) {
    uint64_t key = body_.key;
    std::vector<size_t> inputs;  // The position of each fixed operand, if it is passed.
    size_t next = 1 + layout.carried + layout.scanned;
    for (const Value x : operands.fixed) {
      // An empty constant has a new key in every lowering.
      constants.push_back(x.constant() && x.size() > 0 ? x.constant() : Constant());
      key = mix(key, constants.back() ? constants.back().key() : 0);
      inputs.push_back(constants.back() ? 0 : next++);
    }
    id = static_cast<int64_t>(key >> 1);
    bounds_.id = id ^ 1;
    layout.bounds = &bounds_;
    for (const auto [operand, axis] : body_.windows)
      layout.windows.push_back({inputs[operand], axis});
    for (const size_t operand : body_.unread) {
      if (!constants[operand]) layout.unread.push_back(inputs[operand]);
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const override {
    const LoopOperands given = operands_of(builder, inputs);
    const auto [go, carried, stacks] = body_.lower(builder, given);

    const Value blank = full(builder, DType::boolean, Shape(kBlankRank), 0);
    const Value more = go ? reshape(cast(go, DType::boolean), {}) : Value();
    const bool goes_on = !more || (more.constant() && need_integers(more)[0] != 0);
    std::vector<Value> results{goes_on ? blank : more}, appended;
    bool appends = false;
    for (size_t i = 0; i < carried.size(); ++i) {
      const bool stays = carried[i].id() == given.carried[i].id();
      if (!stays && is_blank(carried[i])) refuse("a loop cannot carry {}", text(blank.type()));
      const Value tail = appended_to(given.carried[i], carried[i]);
      results.push_back(stays || tail ? blank : with_one_scatter(carried[i]));
      appended.push_back(tail ? tail : blank);
      appends |= bool(tail);
    }
    for (const std::vector<Value>& layers : stacks) {
      results.insert(results.end(), layers.begin(), layers.end());
      results.push_back(blank);
    }
    if (appends) results.insert(results.end(), appended.begin(), appended.end());
    return results;
  }

  bool keeps_inputs() const override { return false; }

  TurnLayout layout;
  std::vector<Constant> constants;  // One for each fixed operand; empty for those that are passed.

 private:
  struct Bounds : Function {
    explicit Bounds(const Turn& turn) : turn(turn) {}
    std::vector<Value> lower(Builder& builder, std::span<const Value> inputs) const override {
      return turn.body_.bounds(builder, turn.operands_of(builder, inputs));
    }

    const Turn& turn;
  };

  LoopOperands operands_of(Builder& builder, std::span<const Value> inputs) const {
    LoopOperands given{inputs[0]};
    auto next = inputs.begin() + 1;
    while (given.carried.size() < layout.carried) given.carried.push_back(*next++);
    while (given.scanned.size() < layout.scanned) given.scanned.push_back(*next++);
    for (const Constant& constant : constants)
      given.fixed.push_back(constant ? builder.constant(constant) : *next++);
    given.windows.assign(next, inputs.end());
    return given;
  }

  LoopBody body_;
  Bounds bounds_{*this};
};

}  // namespace

bool may_unroll() { return nodes_spent() < kUnrolledNodes; }

LoopResults loop_on_host(Builder& builder, LoopBody body, const LoopOperands& operands) {
  const auto turn = std::make_shared<const Turn>(std::move(body), operands);
  std::vector<Value> given{
      operands.turns ? operands.turns
                     : integer_scalar(builder, std::numeric_limits<int64_t>::max()),
      operands.go ? reshape(operands.go, {}) : full(builder, DType::boolean, {}, 1)};
  given.insert(given.end(), operands.carried.begin(), operands.carried.end());
  given.insert(given.end(), operands.scanned.begin(), operands.scanned.end());
  for (size_t i = 0; i < operands.fixed.size(); ++i) {
    if (!turn->constants[i]) given.push_back(operands.fixed[i]);
  }
  const std::vector<Value> found = builder.call(
      [turn, limits = limits()](Host& host, std::span<const Tensor> tensors) {
        return take_turns(host, *turn, turn->layout, limits, tensors);
      },
      given);

  LoopResults results{.carried = operands.carried};
  auto next = found.begin();
  for (Value& carried : results.carried) {
    if (!is_blank(*next)) carried = *next;
    ++next;
  }
  results.stacks.resize(turn->layout.stacks);
  for (std::vector<Value>& layers : results.stacks) {
    while (!is_blank(*next)) layers.push_back(*next++);
    ++next;
  }
  return results;
}

std::vector<Value> fewest_stacks(std::span<const Value> stacks) {
  std::vector<Value> fewest;
  while (!stacks.empty()) {
    const Value first = stacks[0];
    size_t alike = 1;
    while (alike < stacks.size() && stacks[alike].dtype() == first.dtype() &&
           std::equal(first.shape().begin() + 1, first.shape().end(),
                      stacks[alike].shape().begin() + 1, stacks[alike].shape().end()))
      ++alike;
    fewest.push_back(concat(stacks.first(alike), 0));
    stacks = stacks.subspan(alike);
  }
  return fewest;
}

void lower_aside(const std::function<void(Builder&)>& lower) try {
  Builder aside;
  lower(aside);
} catch (const Error& error) {
  if (error.kind() == Error::Kind::limit || error.kind() == Error::Kind::cancelled ||
      error.kind() == Error::Kind::file)
    throw;
}

Value stand_in(Builder& aside, Value x) {
  if (!x) return x;
  return x.constant() ? aside.constant(x.constant()) : aside.input(x.form());
}

std::vector<Value> stand_ins(Builder& aside, std::vector<Value> values) {
  for (Value& x : values) x = stand_in(aside, x);
  return values;
}

}  // namespace rabbet
