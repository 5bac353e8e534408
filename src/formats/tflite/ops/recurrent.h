// What the float and the integer recurrent layers share.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// What the options of all recurrent layers come to.
struct RecurrentSettings {
  FusedActivation activation;
  bool asymmetric;
  bool time_major = false;
  float cell_clip = 0, projection_clip = 0;  // Only a positive one clips.
};

enum class Gate : uint8_t { input, forget, cell, output };
using Gates = std::vector<Gate>;
// Where `gate` stands among `gates`.
int64_t place_of(Gate gate, const Gates& gates);

constexpr size_t kNoOperand = SIZE_MAX;

// Which of a node's operands is that of each gate.
struct GateOperands {
  size_t operator[](Gate gate) const;
  std::vector<size_t> of(const Gates& gates) const;

  size_t input = kNoOperand, forget = kNoOperand, cell = kNoOperand, output = kNoOperand;
};

// Which operands one direction of an LSTM has.
struct LstmOperands {
  GateOperands weights, recurrent, peepholes, biases;
  size_t projection, projection_bias;
  size_t output_state, cell_state;
  GateOperands aux_weights, norms;
};

inline constexpr LstmOperands kOneWayLstm{
    .weights = {.input = 1, .forget = 2, .cell = 3, .output = 4},
    .recurrent = {.input = 5, .forget = 6, .cell = 7, .output = 8},
    .peepholes = {.input = 9, .forget = 10, .output = 11},
    .biases = {.input = 12, .forget = 13, .cell = 14, .output = 15},
    .projection = 16,
    .projection_bias = 17,
    .output_state = 18,
    .cell_state = 19,
    .norms = {.input = 20, .forget = 21, .cell = 22, .output = 23},
};

// A quantized LSTM's intermediate tensors hold scales: those of the gates' sums, and that of the
// values before the projection.
inline constexpr GateOperands kGateIntermediates{.input = 0, .forget = 1, .cell = 2, .output = 3};
constexpr size_t kHiddenIntermediate = 4, kLstmIntermediates = 5;

// The rows of several matrices as one [features,rows], still quantized if all of them are.
StoredValue joined_weights(const Call& call, const std::vector<size_t>& operands);
// A variable operand, as [batch,features].
StoredValue state_of(const Call& call, size_t index, int64_t batch);

// Whether a one-way LSTM has what LiteRT's integer kernel needs.
bool is_integer_lstm(const Call& call);
// x[T,B,features] to the stored outputs, [T,B,outputs].
Value integer_lstm(const Call& call, const RecurrentSettings& settings, const StoredValue& x);

}  // namespace rabbet::tflite
