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
  return where(call[0] < 0, call[0] * call.option(kLeakyReluOptions.alpha), call[0]);
}

Results gelu(const Call& call) {
  return map(call.option(kGeluOptions.approximate) ? Opcode::gelu_tanh : Opcode::gelu, call[0]);
}

Results soft_max(const Call& call) {
  const double beta = call.option(kSoftmaxOptions.beta);
  return softmax(beta == 1 ? call[0] : call[0] * beta, -1);
}

Results log_softmax(const Call& call) { return softmax(call[0], -1, true); }

constexpr Operator kActivationsTable[] = {
    {"ELU", 111, elu},
    {"GELU", 150, gelu, &kGeluOptions},
    {"HARD_SWISH", 117, unary<Opcode::hard_swish>},
    {"LEAKY_RELU", 98, leaky_relu, &kLeakyReluOptions},
    {"LOG_SOFTMAX", 50, log_softmax},
    {"LOGISTIC", 14, unary<Opcode::sigmoid>},
    {"PRELU", 54, prelu},
    {"RELU", 19, relu},
    {"RELU6", 21, clamped<0, 6>},
    {"RELU_0_TO_1", 152, clamped<0, 1>},
    {"RELU_N1_TO_1", 20, clamped<-1, 1>},
    {"SOFTMAX", 25, soft_max, &kSoftmaxOptions},
    {"TANH", 28, unary<Opcode::tanh>},
};

}  // namespace

const Operators kActivations = kActivationsTable;

}  // namespace rabbet::tflite
