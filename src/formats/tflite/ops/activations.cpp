// Activations that stand as operators of their own.
#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

template <int low, int high>
Results clamped(const Call& call) {
  return clamp(call[0], low, high);
}

Results relu(const Call& call) { return maximum(call[0], 0); }
Results elu(const Call& call) { return where(call[0] < 0, exp(call[0]) - 1, call[0]); }
Results prelu(const Call& call) { return where(call[0] < 0, call[0] * call[1], call[0]); }

Results leaky_relu(const Call& call) {
  return where(call[0] < 0, call[0] * call.number("alpha"), call[0]);
}

Results gelu(const Call& call) {
  return map(call.flag("approximate") ? Opcode::gelu_tanh : Opcode::gelu, call[0]);
}

Results soft_max(const Call& call) {
  const double beta = call.number("beta");
  return softmax(beta == 1 ? call[0] : call[0] * beta, -1);
}

Results log_softmax(const Call& call) { return softmax(call[0], -1, true); }

constexpr Operator kActivationsTable[] = {
    {"ELU", elu},
    {"GELU", gelu, {116, "approximate"}},
    {"HARD_SWISH", unary<Opcode::hard_swish>},
    {"LEAKY_RELU", leaky_relu, {75, "alpha"}},
    {"LOG_SOFTMAX", log_softmax},
    {"LOGISTIC", unary<Opcode::sigmoid>},
    {"PRELU", prelu},
    {"RELU", relu},
    {"RELU6", clamped<0, 6>},
    {"RELU_0_TO_1", clamped<0, 1>},
    {"RELU_N1_TO_1", clamped<-1, 1>},
    {"SOFTMAX", soft_max, {9, "beta"}},
    {"TANH", unary<Opcode::tanh>},
};

}  // namespace

const Operators kActivations = kActivationsTable;

}  // namespace rabbet::tflite
