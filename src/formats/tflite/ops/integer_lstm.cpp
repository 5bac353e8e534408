// The LSTM of int8 inputs and weights and an int16 cell. Its state feeds every rounding back, and
// it was calibrated with gates that saturate at 8, so it takes each of LiteRT's steps exactly.
#include <algorithm>
#include <cmath>

#include "formats/tflite/ops/fixed_point.h"
#include "formats/tflite/ops/recurrent.h"
#include "ops/recurrent.h"

namespace rabbet::tflite {
namespace {

// Of the cell's 15 bits, those before the point; none if its scale is not a power of two.
std::optional<int> whole_bits_of(const TensorDef& cell) {
  if (cell.type.dtype != DType::i16 || cell.quantization.scales.size() != 1) return {};
  const double bits = 15 + std::log2(cell.quantization.scales[0]), nearest = std::round(bits);
  const bool fits = std::abs(bits - nearest) < 1e-3 && nearest >= 0 && nearest <= kMostWholeBits;
  return fits ? std::optional<int>(nearest) : std::nullopt;
}

Value as_int32(Value x) { return cast(x, DType::i32); }
Value within_int16(Value x) { return as_int32(clamp(x, INT16_MIN, INT16_MAX)); }
Value as_int8(Value x) { return cast(clamp(x, INT8_MIN, INT8_MAX), DType::i8); }
Value looked_up(const Constant& table, Value x) {
  return as_int32(gather(x.builder().constant(table), x + kTableMiddle, 0));
}

// Values are held as int32 between steps. Gates lie side by side on the last axis.
class IntegerLstm {
 public:
  IntegerLstm(const Call& call, const RecurrentSettings& settings, int64_t batch)
      : call_(call),
        settings_(settings),
        has_input_gate_(call.has(at_.weights.input)),
        gates_(has_input_gate_ ? Gates{Gate::input, Gate::forget, Gate::output, Gate::cell}
                               : Gates{Gate::forget, Gate::output, Gate::cell}),
        by_row_(call.stored(0).rank() == 3 && !settings.time_major),
        has_peepholes_(call.has(at_.peepholes.output)),
        has_norms_(call.has(at_.norms.forget)),
        whole_bits_(*whole_bits_of(call.input(at_.cell_state))),
        h_(state_of(call, at_.output_state, batch)),
        c_(as_int32(state_of(call, at_.cell_state, batch).stored)),
        cells_(c_.dim(1)) {}

  Value run(const StoredValue& x) const {
    const StoredValue w = joined_weights(call_, at_.weights.of(gates_));
    const StoredValue r = joined_weights(call_, at_.recurrent.of(gates_));
    const Value steps = joined([&](Gate gate) { return step_of_sum(gate); });
    const Rescaling from_x = Rescaling::by(w.scale * x.scale / steps);
    const Rescaling from_h = Rescaling::by(r.scale * h_.scale / steps);
    Value sums = matmul(x.stored, w.stored, x.zero, w.zero);
    if (!has_norms_) sums = sums + joined([&](Gate gate) { return stored(at_.biases, gate); });
    // Peepholes may differ between the rows of a batch, so they go along as states.
    States first{h_.stored, c_};
    for (const Gate gate : gates_) {
      if (peeps(gate)) first.push_back(peepholes(call_.stored(at_.peepholes[gate])));
    }
    const auto [y, last] =
        recur(within_int16(from_x(sums)), first, [&](Value now, const States& states) {
          return step(added(now, from_h(matmul(states[0], r.stored, h_.zero, r.zero))), states);
        });
    call_.update(at_.output_state, last[0]);
    call_.update(at_.cell_state, cast(last[1], DType::i16));
    return y;
  }

 private:
  static Value added(Value sum, Value term) { return within_int16(cast(sum, DType::i64) + term); }
  Value number(double value, DType dtype) const { return full(call_.builder(), dtype, {}, value); }

  // What `part` gives for each gate, spread over that gate's cells.
  Value joined(const std::function<Value(Gate)>& part) const {
    std::vector<Value> parts;
    for (const Gate gate : gates_) parts.push_back(broadcast_to(part(gate), {cells_}));
    return concat(parts, 0);
  }
  Value stored(const GateOperands& operands, Gate gate) const {
    return as_int32(call_.stored(operands[gate]));
  }
  bool peeps(Gate gate) const { return has_peepholes_ && gate != Gate::cell; }

  const Quantization& quantization_of(const TensorDef& tensor) const {
    if (tensor.quantization.scales.size() != 1) fail("'{}' must have one scale", tensor.name);
    return tensor.quantization;
  }
  Value scale_of(const TensorDef& tensor) const {
    return number(quantization_of(tensor).scales[0], DType::f32);
  }
  const TensorDef& intermediate(size_t i) const {
    return call_.graph.tensors[call_.node.intermediates[i]];
  }
  Value step_of_sum(Gate gate) const {
    return has_norms_ ? scale_of(intermediate(kGateIntermediates[gate]))
                      : number(0x1p-12, DType::f32);
  }

  // LiteRT takes the number of outputs for that of the cells. So under a narrower projection it
  // lays only so many weights, once for each row, over the rows that it computes together.
  Value peepholes(Value weights) const {
    const Extent outputs = std::min<Extent>(h_.stored.dim(1), cells_),
                 rows = by_row_ ? Extent(1) : c_.dim(0);
    const Value laid = tile(slice(of_rank(weights, 1, "a peephole"), 0, 0, outputs), {rows});
    const Value all = pad(as_int32(laid), {0}, {rows * (cells_ - outputs)});
    return broadcast_to(reshape(all, {rows, cells_}), c_.shape());
  }

  // The mean and the normalized values have 10 more bits than the sums.
  Value normalized(Value sums, Gate gate) const {
    const Value scale = scale_of(call_.input(at_.norms[gate]));
    const Value x = cast(sums, DType::i64);
    const Value mean = reduce(Reduce::Kind::sum, x, {1}) * 1024 / cells_;
    const int64_t share = (1 << 20) / cells_;
    const Value squares = reduce(Reduce::Kind::sum, x * x, {1}) * share;
    const Value variance = map(Opcode::shift_right, {squares - mean * mean, 20});
    const Value least = clamp(cast(scale * 10000, DType::i64), 1, INT32_MAX);
    const Value unit = by_inverse_root(where(variance < 1, least, variance))(x * 1024 - mean);
    const Value weighted = unit * cast(stored(at_.norms, gate), DType::i64) +
                           cast(stored(at_.biases, gate), DType::i64);
    return within_int16(Rescaling::by(scale * 0x1p12)(shifted_down(weighted, 10)));
  }

  // One gate, from the sums of all. `states` are h, c and the peepholes.
  Value activated(Value all, Gate gate, const States& states) const {
    const int64_t place = place_of(gate, gates_);
    Value sums = slice(all, 1, place * cells_, cells_);
    if (peeps(gate)) {
      const Value factor = scale_of(call_.input(at_.peepholes[gate])) *
                           std::ldexp(1, whole_bits_ - 15) / step_of_sum(gate);
      sums = added(sums, Rescaling::by(factor)(states[1] * states[2 + place]));
    }
    if (has_norms_) sums = normalized(sums, gate);
    return looked_up(gate == Gate::cell ? tanh_table(kGateWholeBits) : sigmoid_table(), sums);
  }

  // `clip` in whole steps of the tensor's scale; `most` if that is none.
  Value clipped(Value x, float clip, const TensorDef& tensor, float most) const {
    const float steps = clip / quantization_of(tensor).scales[0];
    const double limit = std::trunc(std::min(steps, most));
    return limit > 0 ? clamp(x, -limit, limit) : x;
  }

  // From the product of two gates. Before a projection the zero point is taken off, not added.
  Value output(Value product) const {
    const Value scale = scale_of(intermediate(kHiddenIntermediate));
    const auto zero =
        static_cast<double>(intermediate(kHiddenIntermediate).quantization.zero_points[0]);
    const Value hidden = Rescaling::by(0x1p-30 / scale)(product);
    if (!call_.has(at_.projection)) return as_int8(hidden + zero);
    const StoredValue w = joined_weights(call_, {at_.projection});
    const auto projected = [&](Value x) { return matmul(x, w.stored, {}, w.zero); };
    Value bias = projected(full(call_.builder(), DType::i8, {1, cells_}, zero));
    if (call_.has(at_.projection_bias)) bias = bias + call_.stored(at_.projection_bias);
    const Value sums = projected(as_int8(hidden - zero)) + bias;
    const Value y = Rescaling::by(w.scale * scale / h_.scale)(sums) + cast(h_.zero, DType::i64);
    return as_int8(clipped(y, settings_.projection_clip, call_.output(), INT8_MAX));
  }

  // The output gate's peephole sees the new cell.
  States step(Value sums, States states) const {
    const Value forget = activated(sums, Gate::forget, states);
    const Value input = has_input_gate_ ? activated(sums, Gate::input, states) : INT16_MAX - forget;
    const Value news = shifted_down(input * activated(sums, Gate::cell, states), 15 + whole_bits_);
    states[1] = clipped(within_int16(shifted_down(forget * states[1], 15) + news),
                        settings_.cell_clip, call_.input(at_.cell_state), INT16_MAX);
    states[0] = output(activated(sums, Gate::output, states) *
                       looked_up(tanh_table(whole_bits_), states[1]));
    return states;
  }

  static constexpr const LstmOperands& at_ = kOneWayLstm;
  const Call& call_;
  const RecurrentSettings& settings_;
  bool has_input_gate_;
  Gates gates_;  // The cell gate, which has no peephole, is the last.
  bool by_row_, has_peepholes_, has_norms_;
  int whole_bits_;
  StoredValue h_;
  Value c_;
  int64_t cells_;
};

}  // namespace

bool is_integer_lstm(const Call& call) {
  const auto is_int8 = [](const TensorDef& tensor) {
    return tensor.type.dtype == DType::i8 && tensor.quantization.scales.size() == 1;
  };
  if (!is_int8(call.input(0)) || !is_int8(call.input(kOneWayLstm.output_state)) ||
      !is_int8(call.output()))
    return false;
  const size_t intermediates = call.node.intermediates.size();
  if (intermediates > kLstmIntermediates)
    refuse("gates in 8 bits, with {} intermediate tensors, are not supported", intermediates);
  return intermediates == kLstmIntermediates && whole_bits_of(call.input(kOneWayLstm.cell_state));
}

Value integer_lstm(const Call& call, const RecurrentSettings& settings, const StoredValue& x) {
  if (call.stored(kOneWayLstm.cell_state).size() == 0) fail("it has no cells");
  return IntegerLstm(call, settings, x.stored.dim(1)).run(x);
}

}  // namespace rabbet::tflite
