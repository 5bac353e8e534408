// Recurrent layers. Their state is in variable tensors, which they update.
#include <algorithm>

#include "formats/tflite/operators.h"
#include "formats/tflite/ops/recurrent.h"
#include "formats/tflite/ops/weights.h"
#include "ops/cells.h"

namespace rabbet::tflite {
namespace {

constexpr LstmOperands kForwardLstm{
    .weights = {.input = 1, .forget = 2, .cell = 3, .output = 4},
    .recurrent = {.input = 5, .forget = 6, .cell = 7, .output = 8},
    .peepholes = {.input = 9, .forget = 10, .output = 11},
    .biases = {.input = 12, .forget = 13, .cell = 14, .output = 15},
    .projection = 16,
    .projection_bias = 17,
    .output_state = 35,
    .cell_state = 36,
    .aux_weights = {.input = 40, .forget = 41, .cell = 42, .output = 43},
};
constexpr LstmOperands kBackwardLstm{
    .weights = {.input = 18, .forget = 19, .cell = 20, .output = 21},
    .recurrent = {.input = 22, .forget = 23, .cell = 24, .output = 25},
    .peepholes = {.input = 26, .forget = 27, .output = 28},
    .biases = {.input = 29, .forget = 30, .cell = 31, .output = 32},
    .projection = 33,
    .projection_bias = 34,
    .output_state = 37,
    .cell_state = 38,
    .aux_weights = {.input = 44, .forget = 45, .cell = 46, .output = 47},
};
constexpr size_t kLstmAuxInput = 39;

// Which operands one direction of an RNN has.
struct RnnOperands {
  size_t weights, recurrent, bias, state, aux_weights = kNoOperand;
};
constexpr RnnOperands kOneWayRnn{.weights = 1, .recurrent = 2, .bias = 3, .state = 4};
constexpr RnnOperands kForwardRnn{
    .weights = 1, .recurrent = 2, .bias = 3, .state = 4, .aux_weights = 10};
constexpr RnnOperands kBackwardRnn{
    .weights = 5, .recurrent = 6, .bias = 7, .state = 8, .aux_weights = 11};
constexpr size_t kRnnAuxInput = 9;

// What one direction reads. Both are [T,B,features]; `aux` may be absent.
struct LayerInput {
  StoredValue x, aux;
  bool reverse = false;
};

Value recurrent_product(const RecurrentSettings& settings, const StoredValue& x,
                        const StoredValue& w) {
  return product(x, w, settings.asymmetric, true);
}

Value joined_vectors(const Call& call, const std::vector<size_t>& operands) {
  std::vector<Value> vectors;
  vectors.reserve(operands.size());
  for (const size_t operand : operands) vectors.push_back(call.scaled(operand));
  return concat(vectors, 0);
}

Value project(const Call& call, const RecurrentSettings& settings, const LayerInput& in,
              const std::vector<size_t>& weights, const std::vector<size_t>& aux_weights) {
  const Value x = recurrent_product(settings, in.x, joined_weights(call, weights));
  if (!in.aux.stored) return x;
  return x + recurrent_product(settings, in.aux, joined_weights(call, aux_weights));
}

// What is left of x after being stored in `tensor`.
StoredValue rounded(const TensorDef& tensor, Value x) {
  return operand_of(tensor, store(tensor, x));
}

Value rnn_layer(const Call& call, const RecurrentSettings& settings, const LayerInput& in,
                const RnnOperands& at) {
  const Value x =
      project(call, settings, in, {at.weights}, {at.aux_weights}) + call.scaled(at.bias);
  const StoredValue recurrent = joined_weights(call, {at.recurrent});
  const auto step = [&](Value now, const States& h) -> States {
    return {activate(now + recurrent_product(settings, {h[0]}, recurrent), settings.activation)};
  };
  const auto [y, last] = recur(x, {state_of(call, at.state, x.dim(1)).real()}, step, in.reverse);
  call.update(at.state, last[0]);
  return y;
}

// Without input weights, the input gate is one minus the forget gate.
class Lstm {
 public:
  Lstm(const Call& call, const RecurrentSettings& settings, const LayerInput& in,
       const LstmOperands& at)
      : call_(call),
        settings_(settings),
        at_(at),
        reverse_(in.reverse),
        has_input_gate_(call.has(at.weights.input)),
        is_diagonal_(call.stored(at.recurrent.cell).rank() == 1),
        has_norms_(call.has(at.norms.cell)),
        gates_(has_input_gate_ ? Gates{Gate::input, Gate::output, Gate::forget, Gate::cell}
                               : Gates{Gate::output, Gate::forget, Gate::cell}) {
    x_ = project(call, settings, in, at.weights.of(gates_), at.aux_weights.of(gates_));
    if (!has_norms_) x_ = x_ + joined_vectors(call, at.biases.of(gates_));
    if (!is_diagonal_) recurrent_ = joined_weights(call, at.recurrent.of(gates_));
    h_ = state_of(call, at.output_state, x_.dim(1));
  }

  Value run() const {
    const LstmCell cell = formula();
    const auto step = [&](Value x, const States& states) -> States {
      const StoredValue h{states[0], h_.scale, h_.zero};
      const Value a = is_diagonal_ ? x : x + recurrent_product(settings_, h, recurrent_);
      const States next = cell.step(a, h.real(), states[1]);
      const Value output = call_.has(at_.projection) ? projected(next[0]) : next[0];
      return {store(call_.input(at_.output_state), output), next[1]};
    };
    const Value c = state_of(call_, at_.cell_state, x_.dim(1)).real();
    if (x_.dim(2) != std::ssize(gates_) * c.dim(1))
      fail("its {} gates have {} rows for {} cells", gates_.size(), x_.dim(2), c.dim(1));
    const auto [y, last] = recur(x_, {h_.stored, c}, step, reverse_);
    call_.update(at_.output_state, last[0]);
    call_.update(at_.cell_state, last[1]);
    return operand_of(call_.input(at_.output_state), y).real();
  }

 private:
  LstmCell formula() const {
    constexpr double kNormEpsilon = 1e-8;
    const auto activated = [this](Value x) { return activate(x, settings_.activation); };
    const auto kept = [this](Value c) {
      return rounded(call_.input(at_.cell_state), clipped(c, settings_.cell_clip)).real();
    };
    return {.gate = sigmoid,
            .candidate = activated,
            .output = activated,
            .keep = kept,
            .input_gate = has_input_gate_ ? gate(Gate::input) : LstmGate(),
            .output_gate = gate(Gate::output),
            .forget_gate = gate(Gate::forget),
            .cell_gate = gate(Gate::cell),
            .norm_epsilon = kNormEpsilon};
  }

  LstmGate gate(Gate which) const {
    LstmGate gate{place_of(which, gates_)};
    if (is_diagonal_) gate.diagonal = call_.scaled(at_.recurrent[which]);
    if (call_.has(at_.peepholes[which])) gate.peephole = call_.weights(at_.peepholes[which]).real();
    if (has_norms_) {
      gate.scale = call_[at_.norms[which]];
      gate.shift = call_.scaled(at_.biases[which]);
    }
    return gate;
  }

  static Value clipped(Value x, double limit) { return limit > 0 ? clamp(x, -limit, limit) : x; }

  Value projected(Value h) const {
    const Dims& inner = call_.node.intermediates;
    const StoredValue hidden = inner.size() == kLstmIntermediates && h_.scale
                                   ? rounded(call_.graph.tensors[inner[kHiddenIntermediate]], h)
                                   : StoredValue{h};
    h = recurrent_product(settings_, hidden, joined_weights(call_, {at_.projection}));
    if (call_.has(at_.projection_bias)) h = h + call_.scaled(at_.projection_bias);
    return clipped(h, settings_.projection_clip);
  }

  const Call& call_;
  const RecurrentSettings& settings_;
  const LstmOperands& at_;
  bool reverse_, has_input_gate_, is_diagonal_, has_norms_;
  Gates gates_;  // The cell gate is the last.
  StoredValue recurrent_, h_;
  Value x_;
};

Value lstm_layer(const Call& call, const RecurrentSettings& settings, const LayerInput& in,
                 const LstmOperands& at) {
  return Lstm(call, settings, in, at).run();
}

Value one_way_lstm_layer(const Call& call, const RecurrentSettings& settings,
                         const LayerInput& in) {
  return is_integer_lstm(call) ? integer_lstm(call, settings, in.x)
                               : lstm_layer(call, settings, in, kOneWayLstm);
}

template <class Options>
RecurrentSettings recurrent_settings(const Call& call, const Options& options) {
  RecurrentSettings settings{call.option(options.activation), call.option(options.asymmetric)};
  if constexpr (requires { options.time_major; })
    settings.time_major = call.option(options.time_major);
  if constexpr (requires { options.cell_clip; }) {
    settings.cell_clip = call.option(options.cell_clip);
    settings.projection_clip = call.option(options.proj_clip);
  }
  return settings;
}

// Swaps time and batch, unless time is first already.
Dims time_order(bool time_major) { return time_major ? Dims{0, 1, 2} : Dims{1, 0, 2}; }

StoredValue sequence(const Call& call, size_t index, bool time_major) {
  of_rank(call.stored(index), 3);
  return call.operand(index).transposed(time_order(time_major));
}

// The input of a layer that takes one step in each run.
LayerInput one_step(const Call& call) {
  const Value x = of_rank(call.stored(0), 2);
  return {call.operand(0).reshaped({1, x.dim(0), x.dim(1)})};
}

// The forward direction's and the backward's. A second input with no weights of its own is the
// backward direction's only input.
std::pair<LayerInput, LayerInput> two_ways(const Call& call, bool time_major, size_t aux,
                                           size_t aux_weights) {
  LayerInput forward{sequence(call, 0, time_major)}, backward{.x = forward.x, .reverse = true};
  if (call.has(aux) && call.stored(aux).size() > 0) {
    const StoredValue more = sequence(call, aux, time_major);
    const bool has_weights = call.has(aux_weights) && call.stored(aux_weights).size() > 0;
    (has_weights ? backward.aux : backward.x) = more;
    forward.aux = backward.aux;
  }
  return {forward, backward};
}

Results rnn(const Call& call) {
  const RecurrentSettings settings = recurrent_settings(call, kRnnOptions);
  return squeeze(rnn_layer(call, settings, one_step(call), kOneWayRnn), 0);
}

Results lstm(const Call& call) {
  if (call.option(kLstmOptions.kernel_type) != LstmKernel::full) {
    refuse("the kernel_type BASIC is not supported");
  }
  const RecurrentSettings settings = recurrent_settings(call, kLstmOptions);
  return squeeze(one_way_lstm_layer(call, settings, one_step(call)), 0);
}

Results sequence_rnn(const Call& call) {
  const RecurrentSettings settings = recurrent_settings(call, kSequenceRnnOptions);
  const Value y = rnn_layer(call, settings, {sequence(call, 0, settings.time_major)}, kOneWayRnn);
  return transpose(store(call.output(), y), time_order(settings.time_major));
}

Results sequence_lstm(const Call& call) {
  const RecurrentSettings settings = recurrent_settings(call, kUnidirectionalSequenceLstmOptions);
  const Value y = one_way_lstm_layer(call, settings, {sequence(call, 0, settings.time_major)});
  return transpose(store(call.output(), y), time_order(settings.time_major));
}

Results bidirectional_rnn(const Call& call) {
  const auto& options = kBidirectionalSequenceRnnOptions;
  const RecurrentSettings settings = recurrent_settings(call, options);
  const auto [forward, backward] =
      two_ways(call, settings.time_major, kRnnAuxInput, kBackwardRnn.aux_weights);
  const Dims order = time_order(settings.time_major);
  const Results both{transpose(rnn_layer(call, settings, forward, kForwardRnn), order),
                     transpose(rnn_layer(call, settings, backward, kBackwardRnn), order)};
  return call.option(options.merge_outputs) ? Results(concat(both, 2)) : both;
}

Results bidirectional_lstm(const Call& call) {
  const auto& options = kBidirectionalSequenceLstmOptions;
  const RecurrentSettings settings = recurrent_settings(call, options);
  const auto [forward, backward] =
      two_ways(call, settings.time_major, kLstmAuxInput, kBackwardLstm.aux_weights.forget);
  const Dims order = time_order(settings.time_major);
  const Results both{transpose(lstm_layer(call, settings, forward, kForwardLstm), order),
                     transpose(lstm_layer(call, settings, backward, kBackwardLstm), order)};
  return call.option(options.merge_outputs) ? Results(concat(both, 2)) : both;
}

// Each filter remembers its last few features; `rank` filters add up to a unit.
Results svdf(const Call& call) {
  constexpr size_t kInput = 0, kFeatureWeights = 1, kTimeWeights = 2, kBias = 3, kState = 4;
  const RecurrentSettings settings = recurrent_settings(call, kSvdfOptions);
  const Value decay = of_rank(call.weights(kTimeWeights).real(), 2, "the time weights");
  const int64_t batch = of_rank(call.stored(kInput), 2).dim(0), filters = decay.dim(0),
                memory = decay.dim(1);
  const Value features = store(
      call.input(kState),
      recurrent_product(settings, call.operand(kInput), joined_weights(call, {kFeatureWeights})));
  const Value past =
      slice(reshape(call.stored(kState), {batch, filters, memory}), 2, 1, memory - 1);
  const Value state = concat({past, unsqueeze(features, 2)}, 2);
  call.update(kState, state);
  const Value terms = operand_of(call.input(kState), state).real() * decay;
  const Shape units{batch, -1, checked_mul(call.option(kSvdfOptions.rank), memory)};
  Value y = reduce(Reduce::Kind::sum, reshape(terms, units), {2}, false);
  if (call.has(kBias)) {
    // An integer bias counts in steps of the terms.
    const Value bias = call.stored(kBias);
    y = y + (is_float(bias.dtype()) ? bias
                                    : cast(bias, DType::f32) * (call.operand(kState).scale *
                                                                call.operand(kTimeWeights).scale));
  }
  // LiteRT's integer kernel leaves a ReLU to the range of the output.
  if (call.output().scale && settings.activation == FusedActivation::relu) return y;
  return activate(y, settings.activation);
}

// Circle's runtimes take time along the first axis, and start from the same state in each run.
Results gru(const Call& call) {
  constexpr size_t kInput = 0, kWeights = 1, kBias = 2, kRecurrentWeights = 3, kRecurrentBias = 4,
                   kFirstState = 5;
  const FusedActivation activation = call.option(kGruOptions.activation);
  if (activation != FusedActivation::none && activation != FusedActivation::tanh) {
    refuse("the activation {} is not supported", static_cast<int>(activation));
  }
  const Value input = of_rank(call[kInput], 3);
  const Value r = of_rank(call[kRecurrentWeights], 2, "the recurrent weights");
  const int64_t cells = r.dim(1);
  if (r.dim(0) != 3 * cells) fail("its 3 gates have {} rows for {} cells", r.dim(0), cells);
  const Value h = reshape(call[kFirstState], {-1, cells});
  const Dims order = time_order(call.option(kGruOptions.time_major) || input.dim(0) != h.dim(0));
  Value x = matmul(transpose(input, order), transpose(call[kWeights], {1, 0}));
  if (call.has(kBias)) x = x + call.scaled(kBias);
  const Value bias = call.has(kRecurrentBias) ? call.scaled(kRecurrentBias)
                                              : full(call.builder(), x.dtype(), {3 * cells}, 0);
  x = x + pad(slice(bias, 0, 0, 2 * cells), {0}, {cells});
  const GruCell cell{.gate = sigmoid,
                     .candidate = [](Value a) { return tanh(a); },
                     .r = transpose(r, {1, 0}),
                     .bias = slice(bias, 0, 2 * cells, cells),
                     .linear_before_reset = true};
  const auto [y, last] = recur(x, {h}, cell);
  if (call.option(kGruOptions.return_sequences)) return transpose(y, order);
  const Type& declared = call.output().type;
  return declared.size() == h.size() ? reshape(last[0], declared.shape) : last[0];
}

constexpr Operator kRecurrentTable[] = {
    {"RNN", 24, rnn, &kRnnOptions},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", 35, sequence_rnn, &kSequenceRnnOptions},
    {"BIDIRECTIONAL_SEQUENCE_RNN", 46, bidirectional_rnn, &kBidirectionalSequenceRnnOptions},
    {"LSTM", 16, lstm, &kLstmOptions},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 44, sequence_lstm, &kUnidirectionalSequenceLstmOptions},
    {"BIDIRECTIONAL_SEQUENCE_LSTM", 52, bidirectional_lstm, &kBidirectionalSequenceLstmOptions},
    {"SVDF", 27, svdf, &kSvdfOptions},
    {"GRU", -5, gru, &kGruOptions},
};

}  // namespace

const Operators kRecurrent = kRecurrentTable;

int64_t place_of(Gate gate, const Gates& gates) {
  return std::ranges::find(gates, gate) - gates.begin();
}

size_t GateOperands::operator[](Gate gate) const {
  if (gate == Gate::input) return input;
  if (gate == Gate::forget) return forget;
  return gate == Gate::cell ? cell : output;
}

std::vector<size_t> GateOperands::of(const Gates& gates) const {
  std::vector<size_t> operands;
  operands.reserve(gates.size());
  for (const Gate gate : gates) operands.push_back((*this)[gate]);
  return operands;
}

StoredValue joined_weights(const Call& call, const std::vector<size_t>& operands) {
  std::vector<Value> stored, scales, zeros;
  for (const size_t operand : operands) {
    const StoredValue w = call.weights(operand);
    stored.push_back(of_rank(w.stored, 2, "the weights"));
    if (!w.scale) continue;
    scales.push_back(broadcast_to(w.scale, {w.stored.dim(0), 1}));
    zeros.push_back(broadcast_to(w.zero, {w.stored.dim(0), 1}));
  }
  StoredValue all{concat(stored, 0)};
  if (!scales.empty()) all = {all.stored, concat(scales, 0), concat(zeros, 0)};
  return all.transposed({1, 0});
}

StoredValue state_of(const Call& call, size_t index, int64_t batch) {
  if (const Value state = call.stored(index); state.rank() == 2 && state.dim(0) != batch) {
    fail("the state is for a batch of {}, but the input has {}", state.dim(0), batch);
  }
  return call.operand(index).reshaped({batch, -1});
}

}  // namespace rabbet::tflite
