// Recurrent layers. Their state is in variable tensors, which they update.
#include <algorithm>

#include "base/allowance.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/recurrent.h"
#include "formats/tflite/ops/weights.h"

namespace rabbet::tflite {
namespace {

constexpr int kRelu = 1, kTanh = 4;

// Where one direction's operands start. Gates come in the order input, forget, cell, output.
struct Layout {
  size_t weights, state;
  size_t aux_weights = kNone, norms = kNone;
  bool reverse = false;
  static constexpr size_t kNone = 1000;
};

// Both are [T,B,features]; `aux` may be absent.
struct Sequence {
  StoredValue x, aux;
};

Value times(const Call& call, const StoredValue& x, const StoredValue& w) {
  return product(x, w, call.flag("asymmetric"), true);
}

Value joined_vectors(const Call& call, size_t first, const Dims& gates) {
  std::vector<Value> vectors;
  vectors.reserve(gates.size());
  for (const int64_t gate : gates) vectors.push_back(call.scaled(first + gate));
  return concat(vectors, 0);
}

Value project(const Call& call, const Sequence& in, const Layout& at, const Dims& gates) {
  const Value x = times(call, in.x, joined_weights(call, at.weights, gates));
  if (!in.aux.stored) return x;
  return x + times(call, in.aux, joined_weights(call, at.aux_weights, gates));
}

// What is left of x after being stored in `tensor`.
StoredValue rounded(const TensorDef& tensor, Value x) {
  return operand_of(tensor, store(tensor, x));
}

// Operands: input weights, recurrent weights, bias.
Value rnn_layer(const Call& call, const Sequence& in, const Layout& at) {
  const Value x = project(call, in, at, {0}) + call.scaled(at.weights + 2);
  const StoredValue recurrent = joined_weights(call, at.weights + 1, {0});
  Value h = state_of(call, at.state, x.dim(1)).real();
  if (call.choice("activation") == kTanh && !recurrent.scale) {
    const auto results =
        call.builder().add(Recurrent{Recurrent::Cell::rnn, at.reverse},
                           std::array{x, transpose(weights_for(x, recurrent), {1, 0}), h});
    call.update(at.state, results[1]);
    return results[0];
  }
  const Value y = unroll(x, at.reverse, [&](Value now) {
    return h = call.activated(now + times(call, {h}, recurrent));
  });
  call.update(at.state, h);
  return y;
}

// Operands: 4 input weights, 4 recurrent weights, 3 peepholes, 4 biases, the projection's weights
// and bias. Without input weights, the input gate is one minus the forget gate.
class Lstm {
 public:
  Lstm(const Call& call, const Sequence& in, const Layout& at)
      : call_(call),
        at_(at),
        gates_(call.has(at.weights) ? Dims{kInputGate, kOutputGate, kForgetGate, kCellGate}
                                    : Dims{kOutputGate, kForgetGate, kCellGate}),
        is_diagonal_(call.stored(at.weights + kRecurrentWeights + kCellGate).rank() == 1),
        has_norms_(call.has(at.norms + kCellGate)) {
    x_ = project(call, in, at, gates_);
    if (!has_norms_) x_ = x_ + joined_vectors(call, at.weights + kBiases, gates_);
    recurrent_ = is_diagonal_
                     ? StoredValue{joined_vectors(call, at.weights + kRecurrentWeights, gates_)}
                     : joined_weights(call, at.weights + kRecurrentWeights, gates_);
    h_ = state_of(call, at.state, x_.dim(1));
    c_ = state_of(call, at.state + 1, x_.dim(1)).real();
  }

  Value run() {
    const Value y =
        is_plain() ? run_composite() : unroll(x_, at_.reverse, [&](Value x) { return step(x); });
    call_.update(at_.state, h_.stored);
    call_.update(at_.state + 1, c_);
    return operand_of(call_.input(at_.state), y).real();
  }

 private:
  bool is_plain() const {
    return gates_.size() == 4 && !is_diagonal_ && !has_norms_ &&
           !call_.has(at_.weights + kPeepholes + 1) && !call_.has(at_.weights + kProjection) &&
           !recurrent_.scale && call_.choice("activation") == kTanh &&
           call_.number("cell_clip") <= 0;
  }

  Value run_composite() {
    const auto results = call_.builder().add(
        Recurrent{Recurrent::Cell::lstm, at_.reverse},
        std::array{x_, transpose(weights_for(x_, recurrent_), {1, 0}), h_.real(), c_});
    h_ = {results[1]};
    c_ = results[2];
    return results[0];
  }

  // A gate before its activation, out of the sums of all gates.
  Value gate(Value sums, Gate which) const {
    const int64_t cells = c_.dim(1);
    const int64_t place = std::find(gates_.begin(), gates_.end(), which) - gates_.begin();
    Value sum = slice(sums, 1, place * cells, cells);
    const size_t peephole = at_.weights + kPeepholes + std::min<size_t>(which, 2);
    if (which != kCellGate && call_.has(peephole)) sum = sum + c_ * call_.weights(peephole).real();
    if (!has_norms_) return sum;
    return norm(sum, {1}, 1e-8) * call_[at_.norms + which] +
           call_.scaled(at_.weights + kBiases + which);
  }

  Value clipped(Value x, std::string_view option) const {
    const double limit = call_.number(option);
    return limit > 0 ? clamp(x, -limit, limit) : x;
  }

  // Gives h as it is stored.
  Value step(Value x) {
    const Value sums =
        x + (is_diagonal_ ? tile(h_.real(), {1, std::ssize(gates_)}) * recurrent_.stored
                          : times(call_, h_, recurrent_));
    const Value forget = sigmoid(gate(sums, kForgetGate));
    const Value input = gates_.size() == 4 ? sigmoid(gate(sums, kInputGate)) : 1 - forget;
    const Value cell = forget * c_ + input * call_.activated(gate(sums, kCellGate));
    c_ = rounded(call_.input(at_.state + 1), clipped(cell, "cell_clip")).real();
    Value h = sigmoid(gate(sums, kOutputGate)) * call_.activated(c_);
    if (const size_t projection = at_.weights + kProjection; call_.has(projection)) {
      const Dims& inner = call_.node.intermediates;
      const StoredValue hidden = inner.size() == 5 && h_.scale
                                     ? rounded(call_.graph.tensors[inner[4]], h)
                                     : StoredValue{h};
      h = times(call_, hidden, joined_weights(call_, projection, {0}));
      h = clipped(call_.has(projection + 1) ? h + call_.scaled(projection + 1) : h, "proj_clip");
    }
    h_ = rounded(call_.input(at_.state), h);
    return h_.stored;
  }

  const Call& call_;
  Layout at_;
  Dims gates_;  // In the order of the Recurrent primitive.
  bool is_diagonal_, has_norms_;
  StoredValue recurrent_, h_;
  Value x_, c_;
};

Value lstm_layer(const Call& call, const Sequence& in, const Layout& at) {
  return Lstm(call, in, at).run();
}

Value one_way_lstm_layer(const Call& call, const Sequence& in, const Layout& at) {
  return is_integer_lstm(call) ? integer_lstm(call, in.x) : lstm_layer(call, in, at);
}

using Layer = Value (*)(const Call&, const Sequence&, const Layout&);

// Swaps time and batch, unless time is first already.
Dims time_order(bool time_major) { return time_major ? Dims{0, 1, 2} : Dims{1, 0, 2}; }

StoredValue sequence(const Call& call, size_t index, bool time_major) {
  of_rank(call.stored(index), 3);
  return call.operand(index).transposed(time_order(time_major));
}

Value one_step(const Call& call, Layer layer, const Layout& at) {
  const Value x = of_rank(call.stored(0), 2);
  return squeeze(layer(call, {call.operand(0).reshaped({1, x.dim(0), x.dim(1)})}, at), 0);
}

Value one_way(const Call& call, Layer layer, const Layout& at) {
  const bool time_major = call.flag("time_major");
  const Value y = layer(call, {sequence(call, 0, time_major)}, at);
  return transpose(store(call.output(), y), time_order(time_major));
}

// A second input with no weights of its own is the backward direction's only input.
Results two_ways(const Call& call, Layer layer, const Layout& forward, const Layout& backward,
                 size_t aux, bool time_major) {
  Sequence first{sequence(call, 0, time_major)}, second = first;
  if (call.has(aux) && call.stored(aux).size() > 0) {
    const StoredValue more = sequence(call, aux, time_major);
    const size_t weights = backward.aux_weights + (layer == lstm_layer ? 1 : 0);
    const bool has_weights = call.has(weights) && call.stored(weights).size() > 0;
    (has_weights ? second.aux : second.x) = more;
    first.aux = second.aux;
  }
  const Results both{transpose(layer(call, first, forward), time_order(time_major)),
                     transpose(layer(call, second, backward), time_order(time_major))};
  return call.flag("merge_outputs") ? Results(concat(both, 2)) : both;
}

constexpr Layout kRnn{.weights = 1, .state = 4};
constexpr Layout kLstm{.weights = 1, .state = 18, .norms = 20};

Results rnn(const Call& call) { return one_step(call, rnn_layer, kRnn); }
Results sequence_rnn(const Call& call) { return one_way(call, rnn_layer, kRnn); }
Results sequence_lstm(const Call& call) { return one_way(call, one_way_lstm_layer, kLstm); }

Results lstm(const Call& call) {
  if (call.choice("kernel_type") != 0) refuse("the kernel_type BASIC is not supported");
  return one_step(call, one_way_lstm_layer, kLstm);
}

Results bidirectional_rnn(const Call& call) {
  return two_ways(call, rnn_layer, {1, 4, 10}, {5, 8, 11, Layout::kNone, true}, 9,
                  call.flag("time_major"));
}

Results bidirectional_lstm(const Call& call) {
  return two_ways(call, lstm_layer, {1, 35, 40}, {18, 37, 44, Layout::kNone, true}, 39,
                  call.flag("time_major", true));
}

// Each filter remembers its last few features; `rank` filters add up to a unit.
Results svdf(const Call& call) {
  const Value decay = of_rank(call.weights(2).real(), 2, "the time weights");
  const int64_t batch = of_rank(call.stored(0), 2).dim(0), filters = decay.dim(0),
                memory = decay.dim(1);
  const Value features =
      store(call.input(4), times(call, call.operand(0), joined_weights(call, 1, {0})));
  const Value past = slice(reshape(call.stored(4), {batch, filters, memory}), 2, 1, memory - 1);
  const Value state = concat({past, unsqueeze(features, 2)}, 2);
  call.update(4, state);
  const Value terms = operand_of(call.input(4), state).real() * decay;
  const Shape units{batch, -1, checked_mul(call.integer("rank"), memory)};
  Value y = reduce(Reduce::Kind::sum, reshape(terms, units), {2}, false);
  if (call.has(3)) {
    // An integer bias counts in steps of the terms.
    const Value bias = call.stored(3);
    y = y + (is_float(bias.dtype())
                 ? bias
                 : cast(bias, DType::f32) * (call.operand(4).scale * call.operand(2).scale));
  }
  // LiteRT's integer kernel leaves a ReLU to the range of the output.
  return call.output().scale && call.choice("activation") == kRelu ? y : call.activated(y);
}

// Circle's GRU: x, the input's weights and bias, the recurrent weights and bias, the first state.
// Its runtimes take time along the first axis and start from the same state in each run.
Results gru(const Call& call) {
  const int activation = call.choice("activation");
  if (activation != 0 && activation != kTanh)
    refuse("the activation {} is not supported", activation);
  const Value input = of_rank(call[0], 3), r = of_rank(call[3], 2, "the recurrent weights");
  const int64_t cells = r.dim(1);
  const Value h = reshape(call[5], {-1, cells});
  const Dims order = time_order(call.flag("time_major") || input.dim(0) != h.dim(0));
  Value x = matmul(transpose(input, order), transpose(call[1], {1, 0}));
  if (call.has(2)) x = x + call.scaled(2);
  const Value bias = call.has(4) ? call.scaled(4) : full(call.builder(), x.dtype(), {3 * cells}, 0);
  x = x + pad(slice(bias, 0, 0, 2 * cells), {0}, {cells});
  const auto results =
      call.builder().add(Recurrent{.cell = Recurrent::Cell::gru, .linear_before_reset = true},
                         std::array{x, r, h, slice(bias, 0, 2 * cells, cells)});
  if (call.flag("return_sequences")) return transpose(results[0], order);
  const Type& declared = call.output().type;
  return declared.size() == h.size() ? reshape(results[1], declared.shape) : results[1];
}

constexpr Operator kRecurrentTable[] = {
    {"RNN", rnn, {7, "activation asymmetric"}},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn, {31, "time_major activation asymmetric"}},
    {"BIDIRECTIONAL_SEQUENCE_RNN",
     bidirectional_rnn,
     {70, "time_major activation merge_outputs asymmetric"}},
    {"LSTM", lstm, {14, "activation cell_clip proj_clip kernel_type asymmetric"}},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM",
     sequence_lstm,
     {71, "activation cell_clip proj_clip time_major asymmetric diagonal"}},
    {"BIDIRECTIONAL_SEQUENCE_LSTM",
     bidirectional_lstm,
     {69, "activation cell_clip proj_clip merge_outputs time_major asymmetric"}},
    {"SVDF", svdf, {6, "rank activation asymmetric"}},
    {"GRU", gru, {251, "activation return_sequences time_major"}},
};

}  // namespace

const Operators kRecurrent = kRecurrentTable;

StoredValue joined_weights(const Call& call, size_t first, const Dims& gates) {
  std::vector<Value> stored, scales, zeros;
  for (const int64_t gate : gates) {
    const StoredValue w = call.weights(first + gate);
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

Value unroll(Value x, bool reverse, const std::function<Value(Value)>& step) {
  const int64_t steps = x.dim(0);
  spend_nodes(steps, 16);
  std::vector<Value> outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = reverse ? steps - 1 - i : i;
    outputs[t] = step(pick(x, 0, t));
  }
  return stack(outputs, 0);
}

}  // namespace rabbet::tflite
