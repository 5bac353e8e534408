// What the float and the integer recurrent layers share.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// An LSTM's operands come in this order for each kind.
enum Gate : uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate };
// Where each kind starts, from the first of the input weights. The cell gate has no peephole, and
// the projection has weights and then a bias.
enum LstmOffset : uint8_t { kRecurrentWeights = 4, kPeepholes = 8, kBiases = 11, kProjection = 15 };

// The rows of several matrices as one [features,rows], still quantized if all of them are.
StoredValue joined_weights(const Call& call, size_t first, const Dims& gates);
// A variable operand, as [batch,features].
StoredValue state_of(const Call& call, size_t index, int64_t batch);
// Stacks what `step` gives for each x[t].
Value unroll(Value x, bool reverse, const std::function<Value(Value)>& step);

// Whether a one-way LSTM has what LiteRT's integer kernel needs.
bool is_integer_lstm(const Call& call);
// x[T,B,features] to the stored outputs, [T,B,outputs].
Value integer_lstm(const Call& call, const StoredValue& x);

}  // namespace rabbet::tflite
