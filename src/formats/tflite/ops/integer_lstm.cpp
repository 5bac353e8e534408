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

// Values are held as int32 between steps. Gates lie side by side on the last axis.
class IntegerLstm {
 public:
  IntegerLstm(const Call& call, const RecurrentSettings& settings, int64_t batch)
      : call_(call),
        settings_(settings),
        has_input_gate_(call.has(at_.weights.input)),
        gates_(has_input_gate_ ? Gates{Gate::input, Gate::forget, Gate::cell, Gate::output}
                               : Gates{Gate::forget, Gate::cell, Gate::output}),
        by_row_(call.stored(0).rank() == 3 && !settings.time_major),
        has_peepholes_(call.has(at_.peepholes.output)),
        has_norms_(call.has(at_.norms.forget)),
        whole_bits_(*whole_bits_of(call.input(at_.cell_state))),
        h_(state_of(call, at_.output_state, batch)),
        c_(as_int32(state_of(call, at_.cell_state, batch).stored)),
        cells_(c_.dim(1)) {}

  Value run(const StoredValue& x) {
    const StoredValue w = joined_weights(call_, at_.weights.of(gates_));
    const StoredValue r = joined_weights(call_, at_.recurrent.of(gates_));
    const Value steps = joined(gates_, [&](Gate gate) { return step_of_sum(gate); });
    const Rescaling from_x = Rescaling::by(w.scale * x.scale / steps);
    const Rescaling from_h = Rescaling::by(r.scale * h_.scale / steps);
    Value sums = matmul(x.stored, w.stored, x.zero, w.zero);
    if (!has_norms_) sums = sums + stored(at_.biases, gates_);
    const Value y = unroll(within_int16(from_x(sums)), false, [&](Value now) {
      return step(added(now, from_h(matmul(h_.stored, r.stored, h_.zero, r.zero))));
    });
    call_.update(at_.output_state, h_.stored);
    call_.update(at_.cell_state, cast(c_, DType::i16));
    return y;
  }

 private:
  static Value added(Value sum, Value term) { return within_int16(cast(sum, DType::i64) + term); }
  Value number(double value, DType dtype) const { return full(call_.builder(), dtype, {}, value); }

  // What `part` gives for each gate, spread over that gate's cells.
  Value joined(const Gates& gates, const std::function<Value(Gate)>& part) const {
    std::vector<Value> parts;
    for (const Gate gate : gates) parts.push_back(broadcast_to(part(gate), {cells_}));
    return concat(parts, 0);
  }
  Value stored(const GateOperands& operands, const Gates& gates) const {
    return joined(gates, [&](Gate gate) { return as_int32(call_.stored(operands[gate])); });
  }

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
    return reshape(pad(as_int32(laid), {0}, {rows * (cells_ - outputs)}), {rows, cells_});
  }

  Value peeped(Value sums, const Gates& gates) const {
    // The cell gate has no peephole. It borrows the output gate's, under a factor of zero.
    const auto place = [&](Gate gate) {
      return at_.peepholes[gate == Gate::cell ? Gate::output : gate];
    };
    std::vector<Value> weights;
    for (const Gate gate : gates) weights.push_back(peepholes(call_.stored(place(gate))));
    const Value factors = joined(gates, [&](Gate gate) {
      if (gate == Gate::cell) return number(0, DType::f32);
      return scale_of(call_.input(place(gate))) * std::ldexp(1, whole_bits_ - 15) /
             step_of_sum(gate);
    });
    const Value terms = tile(c_, {1, std::ssize(gates)}) * concat(weights, 1);
    return added(sums, Rescaling::by(factors)(terms));
  }

  // The mean and the normalized values have 10 more bits than the sums.
  Value normalized(Value sums, const Gates& gates) const {
    const auto by_gate = [&](Value x) { return reshape(x, {-1, std::ssize(gates), cells_}); };
    const Value scales =
        by_gate(joined(gates, [&](Gate gate) { return scale_of(call_.input(at_.norms[gate])); }));
    const Value x = cast(by_gate(sums), DType::i64);
    const Value mean = reduce(Reduce::Kind::sum, x, {2}) * 1024 / cells_;
    const int64_t share = (1 << 20) / cells_;
    const Value squares = reduce(Reduce::Kind::sum, x * x, {2}) * share;
    const Value variance = map(Opcode::shift_right, {squares - mean * mean, 20});
    const Value least = clamp(cast(slice(scales, 2, 0, 1) * 10000, DType::i64), 1, INT32_MAX);
    const Value unit = by_inverse_root(where(variance < 1, least, variance))(x * 1024 - mean);
    const Value weighted = unit * cast(by_gate(stored(at_.norms, gates)), DType::i64) +
                           cast(by_gate(stored(at_.biases, gates)), DType::i64);
    const Value y = Rescaling::by(scales * 0x1p12)(shifted_down(weighted, 10));
    return reshape(within_int16(y), sums.shape());
  }

  Value activated(Value sums, const Gates& gates) const {
    if (has_peepholes_) sums = peeped(sums, gates);
    if (has_norms_) sums = normalized(sums, gates);
    const Value middles = joined(gates, [&](Gate gate) {
      return number(kTableMiddle + (gate == Gate::cell ? kTableSize : 0), DType::i32);
    });
    return gather(call_.builder().constant(gate_tables()), sums + middles, 0);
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

  // Gives h as it is stored. The output gate's peephole must wait for the new cell.
  Value step(Value sums) {
    const Gates early(gates_.begin(), gates_.end() - (has_peepholes_ ? 1 : 0));
    const Value values = activated(slice(sums, 1, 0, std::ssize(early) * cells_), early);
    const auto part = [&](Value all, Gate gate) {
      return slice(all, 1, place_of(gate, gates_) * cells_, cells_);
    };
    const Value forget = as_int32(part(values, Gate::forget));
    const Value input = has_input_gate_ ? as_int32(part(values, Gate::input)) : INT16_MAX - forget;
    const Value news = shifted_down(input * as_int32(part(values, Gate::cell)), 15 + whole_bits_);
    c_ = clipped(within_int16(shifted_down(forget * c_, 15) + news), settings_.cell_clip,
                 call_.input(at_.cell_state), INT16_MAX);
    const Value open = has_peepholes_ ? activated(part(sums, Gate::output), {Gate::output})
                                      : part(values, Gate::output);
    const Value squashed =
        gather(call_.builder().constant(tanh_table(whole_bits_)), c_ + kTableMiddle, 0);
    return h_.stored = output(as_int32(open) * as_int32(squashed));
  }

  static constexpr const LstmOperands& at_ = kOneWayLstm;
  const Call& call_;
  const RecurrentSettings& settings_;
  bool has_input_gate_;
  Gates gates_;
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
