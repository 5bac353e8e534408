// RNN, GRU and LSTM. The usual cells are one Recurrent primitive, and any other is unrolled.
#include <algorithm>

#include "base/allowance.h"
#include "formats/onnx/operators/shared.h"

namespace rabbet::onnx {
namespace {

using Cell = Recurrent::Cell;

struct Activation {
  std::string name;
  std::optional<double> alpha, beta;
};

// One direction of a layer. The gates stand in the primitive's order, which is ONNX's.
struct Direction {
  Recurrent op;
  Value r;
  Value bias;                           // For a GRU, the part that the reset gate may scale.
  Value peepholes;                      // May be absent.
  std::vector<Activation> activations;  // Empty if they and all else are as usual.
};

// The outputs y[T,B,H], and the last h and c.
struct Outcome {
  Value y, h, c;
};

// Those of all directions, or none if the primitive does what the node asks for.
std::vector<Activation> unusual_activations(const Call& call, Cell cell, int64_t directions) {
  std::vector<std::string> usual, names = call.strings("activations");
  for (int64_t i = 0; i < directions; ++i) {
    if (cell != Cell::rnn) usual.emplace_back("Sigmoid");
    usual.insert(usual.end(), cell == Cell::lstm ? 2 : 1, "Tanh");
  }
  if (names.empty()) names = usual;
  if (cell == Cell::rnn && names.size() == 2) names.resize(directions);
  expect_size(names.size(), usual.size(), "activations");
  if (std::equal(names.begin(), names.end(), usual.begin(), same_but_for_case) &&
      !call.has("clip") && !call.flag("input_forget") && !call.optional(7)) {
    return {};
  }
  // Each activation takes the next of as many parameters as it has.
  const std::vector<double> alphas = call.reals("activation_alpha"),
                            betas = call.reals("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    Activation& activation = activations.emplace_back(Activation{name});
    if (parameter_count(name) > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (parameter_count(name) > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

void take_step(const Call& call, const Direction& layer, Value x, Value& h, Value& c) {
  const int64_t size = h.dim(1);
  const auto gate = [&](Value all, int64_t i) { return slice(all, -1, i * size, size); };
  const auto apply = [&](size_t which, Value v) {
    const auto& [name, alpha, beta] = layer.activations[which];
    const bool clips = call.has("clip") && which < 2;
    return activate(clips ? clamp(v, -call.real("clip"), call.real("clip")) : v, name, alpha, beta);
  };
  const Value r = transposed(layer.r), recurrent = matmul(h, r), a = x + recurrent;
  if (layer.op.cell == Cell::rnn) {
    h = apply(0, a);
  } else if (layer.op.cell == Cell::gru) {
    const Value update = apply(0, gate(a, 0)), reset = apply(0, gate(a, 1));
    const Value carried = layer.op.linear_before_reset ? reset * (gate(recurrent, 2) + layer.bias)
                                                       : matmul(reset * h, gate(r, 2)) + layer.bias;
    h = (1 - update) * apply(1, gate(x, 2) + carried) + update * h;
  } else {
    const auto opening = [&](int64_t i) {
      return apply(0, layer.peepholes ? gate(a, i) + gate(layer.peepholes, i) * c : gate(a, i));
    };
    const Value input = opening(0), forget = call.flag("input_forget") ? 1 - input : opening(2);
    c = forget * c + input * apply(1, gate(a, 3));
    h = opening(1) * apply(2, c);
  }
}

Outcome run(const Call& call, const Direction& layer, Value x, Value h, Value c) {
  const int64_t steps = x.dim(0);
  if (steps == 0) return {full(call.builder, x.dtype(), {0, h.dim(0), h.dim(1)}, 0), h, c};
  if (layer.activations.empty()) {
    Values operands{x, layer.r, h};
    if (layer.op.cell != Cell::rnn) operands.push_back(c ? c : layer.bias);
    const ValueList results = call.builder.add(layer.op, operands);
    return {results[0], results[1], c ? results[2] : c};
  }
  spend_nodes(steps, 16);
  Values outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = layer.op.reverse ? steps - 1 - i : i;
    take_step(call, layer, pick(x, 0, t), h, c);
    outputs[t] = h;
  }
  return {stack(outputs, 0), h, c};
}

template <class Join>
Outcome combined(const std::vector<Outcome>& parts, Join join) {
  const auto field = [&](Value Outcome::* member, int64_t axis) {
    Values values;
    for (const Outcome& part : parts) values.push_back(part.*member);
    return values[0] ? join(values, axis) : Value();
  };
  return {field(&Outcome::y, 1), field(&Outcome::h, 0), field(&Outcome::c, 0)};
}

// Sequences that end early run one by one, and give zeros after their ends.
Outcome run_to_lengths(const Call& call, const Direction& layer, Value x, Value h, Value c) {
  const int64_t steps = x.dim(0);
  if (!call.optional(4)) return run(call, layer, x, h, c);
  const Dims lengths = need_integers(call[4]);
  expect_size(lengths.size(), x.dim(1), "sequence_lens");
  if (lengths == Dims(x.dim(1), steps)) return run(call, layer, x, h, c);
  spend_nodes(x.dim(1), 8);
  std::vector<Outcome> parts;
  for (int64_t i = 0; i < x.dim(1); ++i) {
    const int64_t length = lengths[i];
    if (length < 0 || length > steps) fail("a sequence has length {}, of {} steps", length, steps);
    const auto state = [&](Value all) {
      if (!all) return all;
      return length > 0 ? slice(all, 0, i, 1) : full(call.builder, all.dtype(), {1, all.dim(1)}, 0);
    };
    Outcome& part = parts.emplace_back(
        run(call, layer, slice(slice(x, 1, i, 1), 0, 0, length), state(h), state(c)));
    part.y = pad(part.y, {0, 0, 0}, {steps - length, 0, 0});
  }
  return combined(parts, [](const Values& values, int64_t axis) { return concat(values, axis); });
}

Outcome run_direction(const Call& call, Direction layer, int64_t index) {
  const bool batch_first = call.flag("layout");
  const Value x = batch_first ? move_axis(call[0], 0, 1) : call[0];
  layer.r = pick(call[2], 0, index);
  if (call.optional(7)) layer.peepholes = pick(call[7], 0, index);
  const int64_t width = layer.r.dim(0), size = layer.r.dim(1);
  const auto zeros = [&](const Shape& shape) { return full(call.builder, x.dtype(), shape, 0); };
  const auto initial = [&](size_t input) {
    return call.optional(input) ? pick(call[input], batch_first ? 1 : 0, index)
                                : zeros({x.dim(1), size});
  };
  Value projected = matmul(x, transposed(pick(call[1], 0, index)));
  layer.bias = zeros({size});
  if (call.optional(3)) {
    Values biases = split_into(pick(call[3], 0, index), 0, {width, width});
    if (layer.op.cell == Cell::gru) {
      layer.bias = slice(biases[1], 0, 2 * size, size);
      biases[1] = pad(slice(biases[1], 0, 0, 2 * size), {0}, {size});
    }
    projected = projected + (biases[0] + biases[1]);
  }
  return run_to_lengths(call, layer, projected, initial(5),
                        layer.op.cell == Cell::lstm ? initial(6) : Value());
}

template <Cell cell>
Results layer(const Call& call) {
  const size_t direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == 2 ? 2 : 1;
  expect_rank(call[0], 3, "X");
  expect_rank(call[2], 3, "R");
  expect_size(call[2].dim(0), directions, "R's first axis");
  expect_size(call[2].dim(2), call.integer("hidden_size", call[2].dim(2)), "R's last axis");
  const std::vector<Activation> activations = unusual_activations(call, cell, directions);
  const int64_t each = std::ssize(activations) / directions;
  std::vector<Outcome> parts;
  for (int64_t i = 0; i < directions; ++i) {
    const Direction layer{
        .op = {cell, direction == 1 || i == 1, call.flag("linear_before_reset")},
        .activations = {activations.begin() + i * each, activations.begin() + (i + 1) * each}};
    parts.push_back(run_direction(call, layer, i));
  }
  const auto [y, h, c] =
      combined(parts, [](const Values& values, int64_t axis) { return stack(values, axis); });
  if (!call.flag("layout")) return {y, h, c};
  return {move_axis(y, 2, 0), move_axis(h, 1, 0), c ? move_axis(c, 1, 0) : c};
}

constexpr Operator kRecurrentTable[] = {
    {"GRU", layer<Cell::gru>, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence"},
    {"LSTM", layer<Cell::lstm>, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
     "output_sequence"},
    {"RNN", layer<Cell::rnn>, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
};

}  // namespace

const Family kRecurrent = kRecurrentTable;

}  // namespace rabbet::onnx
