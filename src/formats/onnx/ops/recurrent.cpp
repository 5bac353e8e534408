// RNN, GRU and LSTM. The usual cells are one Recurrent primitive, and any other is unrolled.
#include <algorithm>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/recurrent.h"

namespace rabbet::onnx {
namespace {

struct ChosenActivation {
  std::string name;
  std::optional<double> alpha, beta;
};

// Those of all directions, or none if the primitive does what the node asks for.
std::vector<ChosenActivation> unusual_activations(const Call& call, Recurrent::Cell cell,
                                                  int64_t directions) {
  std::vector<std::string> usual, names = call.strings("activations");
  for (int64_t i = 0; i < directions; ++i) {
    if (cell != Recurrent::Cell::rnn) usual.emplace_back("Sigmoid");
    usual.insert(usual.end(), cell == Recurrent::Cell::lstm ? 2 : 1, "Tanh");
  }
  if (names.empty()) names = usual;
  if (cell == Recurrent::Cell::rnn && names.size() == 2) names.resize(directions);
  expect_size(names.size(), usual.size(), "activations");
  if (std::equal(names.begin(), names.end(), usual.begin(), same_but_for_case) &&
      !call.has("clip") && !call.flag("input_forget") && !call.optional(7)) {
    return {};
  }
  // Each activation takes the next of as many parameters as it has.
  const std::vector<double> alphas = call.reals("activation_alpha"),
                            betas = call.reals("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<ChosenActivation> activations;
  for (const std::string& name : names) {
    ChosenActivation& activation = activations.emplace_back(ChosenActivation{name});
    if (parameter_count(name) > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (parameter_count(name) > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

// The gates stand in the primitive's order, which is ONNX's. `peepholes` may be absent.
CellVariant cell_variant(const Call& call, Recurrent::Cell cell,
                         std::span<const ChosenActivation> activations, Value peepholes,
                         int64_t size) {
  const auto plain = [](const ChosenActivation& chosen) -> CellVariant::Formula {
    return [chosen](Value x) { return activate(x, chosen.name, chosen.alpha, chosen.beta); };
  };
  const auto clipped = [&](const ChosenActivation& chosen) -> CellVariant::Formula {
    if (!call.has("clip")) return plain(chosen);
    return [apply = plain(chosen), limit = call.real("clip")](Value x) {
      return apply(clamp(x, -limit, limit));
    };
  };
  if (cell == Recurrent::Cell::rnn) return {.candidate = clipped(activations[0])};
  CellVariant variant{.gate = clipped(activations[0]), .candidate = clipped(activations[1])};
  if (cell == Recurrent::Cell::gru) return variant;
  variant.output = plain(activations[2]);
  if (call.flag("input_forget")) variant.forget_gate.block.reset();
  for (LstmGate* gate : {&variant.input_gate, &variant.output_gate, &variant.forget_gate}) {
    if (peepholes && gate->block) gate->peephole = slice(peepholes, -1, *gate->block * size, size);
  }
  return variant;
}

// `activations` is empty if they and all else are as usual.
LayerResults run_direction(const Call& call, Recurrent op,
                           std::span<const ChosenActivation> activations, int64_t index) {
  const bool batch_first = call.flag("layout");
  const Value x = batch_first ? move_axis(call[0], 0, 1) : call[0];
  RecurrentLayer layer{op, pick(call[2], 0, index)};
  const Value peepholes = call.optional(7) ? pick(call[7], 0, index) : Value();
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
    if (op.cell == Recurrent::Cell::gru) {
      layer.bias = slice(biases[1], 0, 2 * size, size);
      biases[1] = pad(slice(biases[1], 0, 0, 2 * size), {0}, {size});
    }
    projected = projected + (biases[0] + biases[1]);
  }
  if (!activations.empty())
    layer.variant = cell_variant(call, op.cell, activations, peepholes, size);
  const Value c = op.cell == Recurrent::Cell::lstm ? initial(6) : Value(), h = initial(5);
  if (!call.optional(4)) return run_layer(layer, projected, {h, c});
  const Dims lengths = need_integers(call[4]);
  expect_size(lengths.size(), projected.dim(1), "sequence_lens");
  return run_layer(layer, projected, {h, c}, lengths);
}

template <Recurrent::Cell cell>
Results recurrent_layer(const Call& call) {
  const std::string_view direction =
      call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  expect_rank(call[0], 3, "X");
  expect_rank(call[2], 3, "R");
  expect_size(call[2].dim(0), directions, "R's first axis");
  expect_size(call[2].dim(2), call.integer("hidden_size", call[2].dim(2)), "R's last axis");
  const std::vector<ChosenActivation> activations = unusual_activations(call, cell, directions);
  const int64_t each = std::ssize(activations) / directions;
  std::vector<LayerResults> parts;
  for (int64_t i = 0; i < directions; ++i) {
    const Recurrent op{cell, direction == "reverse" || i == 1, call.flag("linear_before_reset")};
    parts.push_back(run_direction(call, op, std::span(activations).subspan(i * each, each), i));
  }
  const auto [y, h, c] = join_layers(parts, stack);
  if (!call.flag("layout")) return {y, h, c};
  return {move_axis(y, 2, 0), move_axis(h, 1, 0), c ? move_axis(c, 1, 0) : c};
}

constexpr Operator kRecurrentTable[] = {
    {"GRU", recurrent_layer<Recurrent::Cell::gru>, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence"},
    {"LSTM", recurrent_layer<Recurrent::Cell::lstm>, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
     "output_sequence"},
    {"RNN", recurrent_layer<Recurrent::Cell::rnn>, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
};

}  // namespace

const Operators kRecurrent = kRecurrentTable;

}  // namespace rabbet::onnx
