// RNN, GRU and LSTM. Each direction is one Recurrent primitive.
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/cells.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace rabbet::onnx {
namespace {

enum class Layer : uint8_t { rnn, gru, lstm };

// Those of all directions.
std::vector<Activation> layer_activations(const Call& call, Layer layer, int64_t directions) {
  std::vector<std::string> usual, names = call.strings("activations");
  for (int64_t i = 0; i < directions; ++i) {
    if (layer != Layer::rnn) usual.emplace_back("Sigmoid");
    usual.insert(usual.end(), layer == Layer::lstm ? 2 : 1, "Tanh");
  }
  if (names.empty()) names = usual;
  if (layer == Layer::rnn && names.size() == 2) names.resize(directions);
  expect_size(names.size(), usual.size(), "activations");
  // Each activation takes the next of as many parameters as it has.
  const std::vector<double>& alphas = call.reals("activation_alpha");
  const std::vector<double>& betas = call.reals("activation_beta");
  auto next_alpha = alphas.begin(), next_beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    std::optional<double> alpha, beta;
    if (parameter_count(name) > 0 && next_alpha != alphas.end()) alpha = *next_alpha++;
    if (parameter_count(name) > 1 && next_beta != betas.end()) beta = *next_beta++;
    activations.emplace_back([=](Value x) { return activate(x, name, alpha, beta); });
  }
  return activations;
}

Activation after_clip(const Call& call, const Activation& activation) {
  if (!call.has("clip")) return activation;
  return [=, limit = call.real("clip")](Value x) { return activation(clamp(x, -limit, limit)); };
}

// `peepholes` may be absent.
LstmCell lstm_cell(const Call& call, std::span<const Activation> activations, Value peepholes,
                   int64_t size) {
  LstmCell cell{after_clip(call, activations[0]), after_clip(call, activations[1]), activations[2]};
  if (call.flag("input_forget")) cell.forget_gate.block.reset();
  for (LstmGate* gate : {&cell.input_gate, &cell.output_gate, &cell.forget_gate}) {
    if (peepholes && gate->block) gate->peephole = slice(peepholes, -1, *gate->block * size, size);
  }
  return cell;
}

// DynamicQuantizeLSTM has W and R as transposed bytes, with their scales and zero points last.
constexpr size_t kFirstScale = 8;
bool has_byte_weights(const Call& call) { return call.size() > kFirstScale; }

QuantizedValue byte_weights(const Call& call, size_t input, int64_t direction) {
  const auto part = [&](size_t at) { return pick(call[at], 0, direction); };
  const size_t scale = kFirstScale + 2 * (input - 1);
  return {part(input), part(scale), part(scale + 1)};
}

Value projected_input(const Call& call, Value x, int64_t direction) {
  if (!has_byte_weights(call)) return matmul(x, transposed(pick(call[1], 0, direction)));
  const QuantizedValue a = dynamically_quantized(x), w = byte_weights(call, 1, direction);
  return cast(integer_matmul(a.stored, a.zero, w.stored, w.zero), DType::f32) * (a.scale * w.scale);
}

// [hidden,gates]. The state stays float, where ONNX Runtime rounds it to bytes in each step.
Value recurrence_weights(const Call& call, int64_t direction) {
  if (!has_byte_weights(call)) return transposed(pick(call[2], 0, direction));
  const auto [stored, scale, zero] = byte_weights(call, 2, direction);
  const Value r = transposed(stored);
  return transposed(dequantize(r, per_axis(scale, r, 0), per_axis(zero, r, 0)));
}

Recurrence run_direction(const Call& call, Layer layer, std::span<const Activation> activations,
                         int64_t index, bool reverse) {
  const bool batch_first = call.flag("layout");
  const Value input = batch_first ? move_axis(call[0], 0, 1) : call[0];
  const Value r = recurrence_weights(call, index);
  const int64_t size = r.dim(0), width = r.dim(1);
  expect_size(width,
              (layer == Layer::lstm  ? 4
               : layer == Layer::gru ? 3
                                     : 1) *
                  size,
              "R's second axis");
  const auto initial = [&](size_t at) {
    return call.optional(at) ? pick(call[at], batch_first ? 1 : 0, index)
                             : full(call.builder, input.dtype(), {input.dim(1), size}, 0);
  };
  const bool linear_before_reset = call.flag("linear_before_reset");
  Value x = projected_input(call, input, index), reset_bias;
  expect_size(x.dim(2), width, "W's second axis");
  if (call.optional(3)) {
    Values biases = split_into(pick(call[3], 0, index), 0, {width, width});
    if (linear_before_reset) {
      reset_bias = slice(biases[1], 0, 2 * size, size);
      biases[1] = pad(slice(biases[1], 0, 0, 2 * size), {0}, {size});
    }
    x = x + (biases[0] + biases[1]);
  }
  States first{initial(5)};
  StepFormula step;
  if (layer == Layer::rnn) {
    step = [&](Value now, const States& states) -> States {
      return {after_clip(call, activations[0])(now + matmul(states[0], r))};
    };
  } else if (layer == Layer::gru) {
    step = GruCell{after_clip(call, activations[0]), after_clip(call, activations[1]), r,
                   reset_bias, linear_before_reset};
  } else {
    first.push_back(initial(6));
    step = [&](Value now, const States& states) {
      const Value peepholes = call.optional(7) ? pick(call[7], 0, index) : Value();
      return lstm_cell(call, activations, peepholes, size)
          .step(now + matmul(states[0], r), states[0], states[1]);
    };
  }
  Value lengths = call.optional(4);
  if (lengths) {
    expect_size(lengths.size(), input.dim(1), "sequence_lens");
    lengths = reshape(lengths, {input.dim(1)});
    if (lengths.dtype() != DType::i32) lengths = saturate(lengths, DType::i32);
  }
  return recur(x, first, step, reverse, lengths);
}

Results run_layer(const Call& call, Layer layer) {
  const std::string_view direction =
      call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  expect_rank(call[0], 3, "X");
  expect_rank(call[1], 3, "W");
  expect_rank(call[2], 3, "R");
  expect_size(call[2].dim(0), directions, "R's first axis");
  const Extent hidden = call[2].dim(has_byte_weights(call) ? 1 : 2);
  expect_size(hidden, call.integer("hidden_size", hidden), "R's last axis");
  const std::vector<Activation> activations = layer_activations(call, layer, directions);
  const int64_t each = std::ssize(activations) / directions;
  Values ys, hs, cs;
  for (int64_t i = 0; i < directions; ++i) {
    const auto [y, last] =
        run_direction(call, layer, std::span(activations).subspan(i * each, each), i,
                      direction == "reverse" || i == 1);
    ys.push_back(y);
    hs.push_back(last.front());
    cs.push_back(last.back());
  }
  const bool batch_first = call.flag("layout");
  const Value y = stack(ys, 1);
  return {batch_first ? move_axis(y, 2, 0) : y, stack(hs, batch_first ? 1 : 0),
          layer == Layer::lstm ? stack(cs, batch_first ? 1 : 0) : Value()};
}

template <Layer layer>
Results recurrent_layer(const Call& call) {
  return run_layer(call, layer);
}

constexpr Operator kRecurrentTable[] = {
    {"GRU", recurrent_layer<Layer::gru>, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence"},
    {"LSTM", recurrent_layer<Layer::lstm>, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
     "output_sequence"},
    {"RNN", recurrent_layer<Layer::rnn>, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
    {"com.microsoft.DynamicQuantizeLSTM", recurrent_layer<Layer::lstm>, 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
};

}  // namespace

const Operators kRecurrent = kRecurrentTable;

}  // namespace rabbet::onnx
