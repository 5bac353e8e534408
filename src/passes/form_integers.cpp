// Moves each Dequantize down and each Quantize up until they meet. What lay between is then done on
// integers: a product of two dequantized values is the Dequantize of their integer product, and a
// Quantize of that is one multiplication and one rounding.
#include <algorithm>
#include <cmath>

#include "ir/evaluate.h"
#include "passes/axis_order.h"
#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

// (q - zero) * scale
struct Coded {
  Value q, scale, zero;

  bool uniform() const { return scale.size() == 1 && zero.size() == 1; }
  // Whether the parameters are the same along every axis but `axis`.
  bool varies_only(int64_t axis) const {
    return scale.size() == scale.dim(axis) && zero.size() == zero.dim(axis);
  }
  bool varies_along(int64_t axis) const { return scale.dim(axis) != 1 || zero.dim(axis) != 1; }
  Value real() const { return dequantize(q, scale, zero); }
  Value with(Value other) const { return dequantize(other, flat(scale), flat(zero)); }
  static Value flat(Value single) { return reshape(single, {}); }
};

Expr expr(Value x) { return {x.builder().graph(), x.id()}; }
std::optional<double> number(Value x) { return expr(x).number(); }

std::optional<Coded> coded(Value x) {
  const Node* node = x.producer();
  if (!node || !node->as<Dequantize>()) return {};
  auto operand = [&](size_t i) { return Value(x.builder(), node->inputs[i]); };
  if (!is_integer(operand(0).dtype())) return {};
  return Coded{operand(0), operand(1), operand(2)};
}

bool same_code(const Coded& a, Value scale, Value zero) {
  auto same = [](Value x, Value y) { return number(x) && number(x) == number(y); };
  return a.zero.dtype() == zero.dtype() && same(a.scale, scale) && same(a.zero, zero);
}

// The view of a parameter that broadcasts to the view's operand.
Value viewed(View view, Value parameter) {
  for (size_t i = 0; i < view.shape.size(); ++i) {
    if (view.axes[i] < 0 || parameter.dim(view.axes[i]) == 1) view.shape[i] = 1;
  }
  for (int64_t axis = 0; axis < parameter.rank(); ++axis) {
    if (parameter.dim(axis) == 1) view.starts[axis] = 0;
  }
  return emit(std::move(view), {parameter});
}

Value gathered(Value parameter, Value indices, int64_t axis) {
  if (parameter.dim(axis) != 1) return gather(parameter, indices, axis);
  Extents shape = parameter.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.rank(), 1);
  return reshape(parameter, shape);
}

// Whether each result is one of the operand's elements, chosen alike on reals and on their codes.
bool only_selects(const Node& node, std::span<const Value> operands) {
  if (const auto* pool = node.as<Pool>()) return pool->kind == Pool::Kind::max;
  if (const auto* op = node.as<Reduce>()) {
    return op->kind == Reduce::Kind::max || op->kind == Reduce::Kind::min;
  }
  return node.as<Resize>() && std::all_of(operands.begin() + 1, operands.end(),
                                          [](Value table) { return table.dim(1) == 1; });
}

Value move_coded(const Node& node, const Coded& x, ValueList operands) {
  Builder& builder = x.q.builder();
  operands[0] = x.q;
  auto moved = [&](const Op& op) { return builder.add(op, operands)[0]; };
  if (const auto* view = node.as<View>()) {
    return dequantize(moved(*view), viewed(*view, x.scale), viewed(*view, x.zero));
  }
  if (const auto* op = node.as<Reshape>()) {
    const auto scale = broadcast_across(x.scale.shape(), x.q.shape(), op->shape);
    const auto zero = broadcast_across(x.zero.shape(), x.q.shape(), op->shape);
    if (!scale || !zero) return {};
    return dequantize(moved(*op), reshape(x.scale, *scale), reshape(x.zero, *zero));
  }
  if (const auto* op = node.as<Gather>()) {
    return dequantize(moved(*op), gathered(x.scale, operands[1], op->axis),
                      gathered(x.zero, operands[1], op->axis));
  }
  if (!(number(x.scale) > 0) || !number(x.zero)) return {};
  if (const auto* op = node.as<Pad>(); op && op->fill.real == 0) {
    return x.with(moved(Pad{op->before, op->after, element(x.zero.constant().load(), 0)}));
  }
  if (node.as<Concat>()) {
    for (size_t i = 1; i < operands.size(); ++i) {
      const auto part = coded(operands[i]);
      if (!part || !same_code(*part, x.scale, x.zero)) return {};
      operands[i] = part->q;
    }
    return x.with(moved(node.op));
  }
  if (const auto* op = node.as<Reduce>()) {
    if (op->kind == Reduce::Kind::argmax || op->kind == Reduce::Kind::argmin) return moved(*op);
  }
  return only_selects(node, operands) ? x.with(moved(node.op)) : Value();
}

Value to_byte(Value x) { return bits_of(x.dtype()) < 8 ? cast(x, DType::i8) : x; }

// The high and the low byte of 16 bits, by way of floats, for which every backend has vector loops.
std::pair<Value, Value> split(Value x) {
  const Value whole = cast(x, DType::f32);
  const Value high = map(Opcode::floor, whole / 256);
  return {cast(high, is_signed(x.dtype()) ? DType::i8 : DType::u8),
          cast(whole - high * 256, DType::u8)};
}

Value multiply_coded(const Node& node, const Coded& x, const Coded& w, const PassOptions& options) {
  const bool is_conv = node.as<Conv>() != nullptr;
  const bool fits =
      is_conv ? x.uniform() && w.varies_only(0) : !x.varies_along(-1) && !w.varies_along(-2);
  if (!fits || bits_of(x.q.dtype()) > 16 || bits_of(w.q.dtype()) > 8) return {};
  if (x.scale.dtype() != DType::f32) return {};
  auto product = [&](Value q, Value zero) {
    const Value sum = emit(node.op, {q, to_byte(w.q), zero, to_byte(w.zero)});
    return !sum.producer() || options.keeps(sum.builder().graph(), *sum.producer()) ? sum : Value();
  };
  const Value scale = x.scale * (is_conv ? along(w.scale, -1, w.scale.rank()) : w.scale);
  if (bits_of(x.q.dtype()) <= 8) {
    const Value sum = product(to_byte(x.q), to_byte(x.zero));
    return sum ? dequantize(sum, scale, literal(sum, 0)) : Value();
  }
  // Sums over 16 bits could overflow, so each byte has its own.
  const auto [q_high, q_low] = split(x.q);
  const auto [zero_high, zero_low] = split(x.zero);
  const Value high = product(q_high, zero_high), low = product(q_low, zero_low);
  return high && low ? (cast(high, DType::f32) * 256 + cast(low, DType::f32)) * scale : Value();
}

bool is_sum(const Coded& x) { return x.q.dtype() == DType::i32 && x.scale.constant(); }

bool all_zero(Value x) {
  if (!x.constant()) return false;
  const Dims elements = to_integers(x.constant().load());
  return std::all_of(elements.begin(), elements.end(), [](int64_t e) { return e == 0; });
}

// A bias in the sum's own steps is added before the sum is scaled.
Value add_bias(const Coded& sum, const Coded& bias) {
  // Both scales are a product rounded to float32, perhaps not in the same way.
  constexpr double kScaleTolerance = 1e-6;
  if (!is_sum(sum) || !is_sum(bias) || sum.q.constant() || !bias.q.constant()) return {};
  const int64_t channels = sum.q.dim(-1);
  if (bias.q.size() != channels || !sum.varies_only(-1) || !bias.varies_only(-1) ||
      bias.q.dim(-1) != channels || !all_zero(bias.zero)) {
    return {};
  }
  const std::vector<double> a = to_reals(sum.scale.constant().load());
  const std::vector<double> b = to_reals(bias.scale.constant().load());
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    if (!(std::abs(a[i % a.size()] / b[i % b.size()] - 1) < kScaleTolerance)) return {};
  }
  return Coded{sum.q + bias.q, sum.scale, sum.zero}.real();
}

Value quantize_coded(Value x, Value scale, Value zero, bool may_split = true) {
  const Expr y = expr(x);
  const auto is_uniform = [&] { return scale.size() == 1 && zero.size() == 1; };
  if (const auto* op = y.as<Concat>(); op && may_split && is_uniform()) {
    const int64_t axis = op->axis;
    const ValueIds ids = y.node()->inputs;
    std::vector<Value> parts;
    parts.reserve(ids.size());
    for (ValueId id : ids) parts.push_back(quantize_coded({x.builder(), id}, scale, zero, false));
    return concat(parts, axis);
  }
  if (y.is(Opcode::select) && y[0].is_value() && y[1].as<Dequantize>() && y[2].as<Dequantize>() &&
      is_uniform()) {
    const Value condition(x.builder(), y[0].id()), a(x.builder(), y[1].id()),
        b(x.builder(), y[2].id());
    return where(condition, quantize_coded(a, scale, zero), quantize_coded(b, scale, zero));
  }
  if (const auto source = coded(x); source && same_code(*source, scale, zero)) return source->q;

  // Rounding keeps order, so a clamp may come after it.
  double low = -HUGE_VAL, high = HUGE_VAL;
  Expr inner = y;
  constexpr int kBounds = 2;  // A max and a min, in either order.
  for (int i = 0; i < kBounds; ++i) {
    if (const auto [rest, bound] = with_number(inner, Opcode::max); rest && bound <= high) {
      low = std::max(low, bound);
      inner = rest;
    } else if (const auto [other, top] = with_number(inner, Opcode::min); other && top >= low) {
      high = std::min(high, top);
      inner = other;
    } else if (i == 0 && inner.is(Opcode::clamp) && inner[1].number() &&
               inner[1].number() <= inner[2].number()) {
      low = inner[1].number().value_or(0);
      high = inner[2].number().value_or(0);
      inner = inner[0];
    }
  }
  const auto sum = inner.is_value() ? coded({x.builder(), inner.id()}) : std::nullopt;
  const double step = number(scale).value_or(0);
  if (!sum || !is_sum(*sum) || number(sum->zero) != 0 || !(step > 0) || !number(zero) ||
      !is_integer(zero.dtype()) || scale.dtype() != DType::f32) {
    return quantize(x, scale, zero);
  }
  auto steps = [&](double bound) {
    return std::nearbyint(static_cast<float>(bound) / static_cast<float>(step));
  };
  if (inner != y) merge(x.builder().names, y.node()->names);
  const Value rounded = map(Opcode::round, cast(sum->q, DType::f32) * (sum->scale / scale));
  return cast(
      (inner == y ? rounded : clamp(rounded, steps(low), steps(high))) + number(zero).value_or(0),
      zero.dtype());
}

Value on_integers(const Node& node, const Expr& old, const ValueList& operands,
                  const PassOptions& options) {
  if (node.as<Quantize>()) return quantize_coded(operands[0], operands[1], operands[2]);
  const auto x = operands.empty() ? std::nullopt : coded(operands[0]);
  if (!x) return {};
  const auto other = operands.size() == 2 ? coded(operands[1]) : std::nullopt;
  if (node.as<Conv>() || node.as<MatMul>()) {
    return other ? multiply_coded(node, *x, *other, options) : Value();
  }
  if (old.is(Opcode::add) && other) {
    return x->q.constant() ? add_bias(*other, *x) : add_bias(*x, *other);
  }
  // A sum is not moved: it would leave its kernel at four bytes an element.
  return is_sum(*x) && !x->q.constant() ? Value() : move_coded(node, *x, operands);
}

}  // namespace

Graph form_integers(Graph graph, const PassOptions& options) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(),
                   [](const Node& node) { return node.as<Dequantize>(); })) {
    return graph;
  }
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    rewriter.builder().names = node.names;
    if (const Value y = on_integers(node, Expr(graph, node), rewriter.operands(node), options)) {
      rewriter.set(node.outputs[0], y);
    } else {
      rewriter.copy(node);
    }
  }
  return rewriter.finish();
}

}  // namespace rabbet
