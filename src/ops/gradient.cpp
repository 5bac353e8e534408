#include "ops/gradient.h"

#include <algorithm>
#include <map>
#include <numbers>

#include "base/allowance.h"
#include "base/error.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

// `dy` times the derivative of y = opcode(args) by argument i.
Value through_opcode(Opcode opcode, std::span<const Value> args, size_t i, Value y, Value dy) {
  const Value x = args[i];
  switch (opcode) {
    case Opcode::add:
      return dy;
    case Opcode::sub:
      return i == 0 ? dy : -dy;
    case Opcode::neg:
      return -dy;
    case Opcode::mul:
      return dy * args[1 - i];
    case Opcode::div:
      return i == 0 ? dy / args[1] : -dy * y / x;
    case Opcode::pow:
      return dy * (i == 0 ? args[1] * map(Opcode::pow, {x, args[1] - 1}) : y * log(args[0]));
    case Opcode::cast:
      return cast(dy, x.dtype());
    case Opcode::select:
      return i == 1 ? where(args[0], dy, 0) : where(args[0], 0, dy);
    case Opcode::min:
    case Opcode::max:
    case Opcode::clamp:  // At a tie the last argument counts, so Relu's slope at 0 is 0.
      for (const Value later : args.subspan(i + 1)) dy = where(equal(later, y), 0, dy);
      return where(equal(x, y), dy, 0);
    case Opcode::abs:
      return dy * map(Opcode::sign, x);
    case Opcode::sqrt:
      return dy / (y * 2);
    case Opcode::rsqrt:
      return dy * y / (x * -2);
    case Opcode::exp:
      return dy * y;
    case Opcode::log:
      return dy / x;
    case Opcode::sin:
      return dy * map(Opcode::cos, x);
    case Opcode::cos:
      return -dy * map(Opcode::sin, x);
    case Opcode::tanh:
      return dy * (1 - y * y);
    case Opcode::erf:
      return dy * exp(-x * x) * (2 * std::numbers::inv_sqrtpi);
    case Opcode::sigmoid:
      return dy * y * (1 - y);
    case Opcode::softplus:
      return dy * sigmoid(x);
    case Opcode::silu:
      return dy * (y + sigmoid(x) * (1 - y));
    case Opcode::hard_swish:
      return where(x <= -3, 0, where(x < 3, dy * (x / 3 + 0.5), dy));
    case Opcode::gelu:
      return dy * ((map(Opcode::erf, x / std::numbers::sqrt2) + 1) / 2 +
                   x * exp(x * x / -2) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2));
    case Opcode::gelu_tanh: {  // y = x sigmoid(k (x + c x^3))
      constexpr double kK = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kC = 0.044715;
      const Value gate = sigmoid((x + x * x * x * kC) * kK);
      return dy * (gate + y * (1 - gate) * (x * x * (3 * kC) + 1) * kK);
    }
    case Opcode::tan:
      return dy * (1 + y * y);
    case Opcode::atan:
      return dy / (1 + x * x);
    case Opcode::sign:
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round:
      return dy * 0;
    default:
      refuse("the gradient of {} is not supported", info(opcode).name);
  }
}

// Undoes a broadcast of x.
Value summed_to(Value dx, Value x) {
  Dims axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (dx.dim(axis) != x.dim(axis)) axes.push_back(axis);
  }
  return sum(dx, axes);
}

// Lowering gives each Map one operation, on inputs and literals.
Value through_map(const Program& program, std::span<const Value> in, size_t operand, Value y,
                  Value dy) {
  const Instruction& last = program.code[program.results[0]];
  std::vector<Value> args;
  for (int i = 0; i < info(last.opcode).arity; ++i) {
    const Instruction& arg = program.code[last.args[i]];
    if (!is_leaf(arg.opcode)) refuse("the gradient of a fused formula is not supported");
    args.push_back(arg.opcode == Opcode::input
                       ? in[arg.args[0]]
                       : full(y.builder(), arg.dtype, {}, real(arg.value, arg.dtype)));
  }
  Value dx;
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i].id() == in[operand].id())
      dx = plus(through_opcode(last.opcode, args, i, y, dy), dx);
  }
  return summed_to(dx, in[operand]);
}

// The same move of the operand's positions says where each element came from. All else comes from
// one position more.
Value through_move(Op op, std::vector<Value> in, size_t operand, Value dy) {
  Builder& builder = dy.builder();
  const Value x = in[operand], elsewhere = integer_scalar(builder, x.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if (is_float(in[i].dtype()))
      in[i] = i == operand ? reshape(positions(builder, x.size()), x.shape())
                           : broadcast_to(elsewhere, in[i].shape());
  }
  if (auto* padding = std::get_if<Pad>(&op)) padding->fill = {.whole = x.size()};
  const Value sources = reshape(builder.add(std::move(op), in)[0], {dy.size()});
  const Value sums =
      emit(Scatter{Scatter::Kind::add},
           {full(builder, dy.dtype(), {x.size() + 1}, 0), sources, reshape(dy, {dy.size()})});
  return reshape(slice(sums, 0, 0, x.size()), x.shape());
}

Value through_node(const Node& node, const std::vector<Value>& in, size_t i, Value y, Value dy) {
  const Value x = in[i];
  if (const Map* op = node.as<Map>()) return through_map(op->program, in, i, y, dy);
  if (is_move(node) || node.as<Gather>()) return through_move(node.op, in, i, dy);
  if (node.as<MatMul>())
    return summed_to(i == 0 ? matmul(dy, transposed(in[1])) : matmul(transposed(in[0]), dy), x);
  const Reduce* op = node.as<Reduce>();
  if (op == nullptr || op->kind == Reduce::Kind::product)
    refuse("the gradient of {} is not supported", name_of(node.op));
  // Equal extremes share theirs, as all elements of a mean do.
  const bool takes_all = op->kind == Reduce::Kind::sum || op->kind == Reduce::Kind::mean;
  const Value taken =
      takes_all ? full(x.builder(), x.dtype(), x.shape(), 1) : cast(equal(x, y), x.dtype());
  return taken * (op->kind == Reduce::Kind::sum ? dy : dy / sum(taken, op->axes));
}

// A value's id is higher than its operands', so the highest has all of its gradient.
class Backward {
 public:
  explicit Backward(std::span<const Value> xs)
      : builder_(xs[0].builder()), varies_(builder_.graph().values.size()) {
    for (const Value x : xs) varies_[x.id()] = true;
  }

  void add(Value x, Value dx) {
    if (varies(x.id())) pending[x.id()] = plus(dx, pending[x.id()]);
  }

  void pass_on_highest() {
    spend_nodes(1);
    const auto [id, dy] = *pending.rbegin();
    pending.erase(id);
    const Value y(builder_, id);
    const Node node = *y.producer();
    std::vector<Value> in;
    for (const ValueId operand : node.inputs) in.emplace_back(builder_, operand);
    if (is_composite(node.op))
      return add(decompose(node.op, in)[std::ranges::find(node.outputs, id) - node.outputs.begin()],
                 dy);
    for (size_t i = 0; i < in.size(); ++i) {
      if (varies(in[i].id())) add(in[i], through_node(node, in, i, y, dy));
    }
  }

  std::map<ValueId, Value> pending;

 private:
  bool varies(ValueId id) {
    const Graph& graph = builder_.graph();
    for (auto next = static_cast<ValueId>(varies_.size()); next <= id; ++next) {
      const Node* node = graph.producer(next);
      varies_.push_back(
          node != nullptr && is_float(graph.dtype(next)) &&
          std::ranges::any_of(node->inputs, [&](ValueId x) { return bool{varies_[x]}; }));
    }
    return varies_[id];
  }

  Builder& builder_;
  std::vector<bool> varies_;  // By id: it follows from the xs by way of floats.
};

}  // namespace

std::vector<Value> gradients(const std::function<Value(std::span<const Value>)>& f,
                             std::vector<Value> xs) {
  if (xs.empty()) return xs;
  Builder& builder = xs[0].builder();
  // Host code is never folded or merged, so each stand-in is a value of its own.
  const auto same = [](Host&, std::span<const Tensor> in) { return std::vector{in[0]}; };
  for (Value& x : xs) x = call_host(builder, same, x.form(), {x});
  const auto first_other = static_cast<ValueId>(builder.graph().values.size());
  const size_t inputs = builder.graph().inputs.size();
  Backward backward(xs);
  const Value y = f(xs);
  if (builder.graph().inputs.size() != inputs)
    refuse("the gradient of a loop or a selection is not supported");
  backward.add(y, full(builder, y.dtype(), y.shape(), 1));
  while (!backward.pending.empty() && backward.pending.rbegin()->first >= first_other)
    backward.pass_on_highest();
  for (Value& x : xs) x = plus(full(builder, x.dtype(), x.shape(), 0), backward.pending[x.id()]);
  return xs;
}

}  // namespace rabbet
