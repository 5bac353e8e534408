// Activations, as operators and as the attributes of other operators name them.
#include "formats/onnx/ops/activations.h"

#include <algorithm>
#include <cctype>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/indexing.h"

namespace rabbet::onnx {
namespace {

struct NamedActivation {
  std::string_view name;
  Value (*apply)(Value x, double alpha, double beta);
  int parameters = 0;
  double alpha = 0, beta = 0;
};

Value elu(Value x, double alpha, double) { return where(x < 0, (exp(x) - 1) * alpha, x); }

constexpr NamedActivation kNamedActivations[] = {
    {"Affine", [](Value x, double a, double b) { return x * a + b; }, 2, 1, 0},
    {"Celu", [](Value x, double a, double) { return where(x < 0, (exp(x / a) - 1) * a, x); }, 1, 1},
    {"Clip", [](Value x, double a, double b) { return clamp(x, a, b); }, 2},
    {"Elu", elu, 1, 1},
    {"HardSigmoid", [](Value x, double a, double b) { return clamp(x * a + b, 0, 1); }, 2, 0.2F,
     0.5},
    {"HardSwish", [](Value x, double, double) { return map(Opcode::hard_swish, x); }},
    {"LeakyRelu", [](Value x, double a, double) { return where(x < 0, x * a, x); }, 1, 0.01F},
    {"Mish", [](Value x, double, double) { return x * tanh(map(Opcode::softplus, x)); }},
    {"Relu", [](Value x, double, double) { return maximum(x, 0); }},
    {"ScaledTanh", [](Value x, double a, double b) { return tanh(x * b) * a; }, 2, 1, 1},
    {"Sigmoid", [](Value x, double, double) { return sigmoid(x); }},
    {"Softplus", [](Value x, double, double) { return map(Opcode::softplus, x); }},
    {"Softsign", [](Value x, double, double) { return x / (abs(x) + 1); }},
    {"Swish",
     [](Value x, double a, double) { return a == 1 ? map(Opcode::silu, x) : x * sigmoid(x * a); },
     1, 1},
    {"Tanh", [](Value x, double, double) { return tanh(x); }},
    {"ThresholdedRelu", [](Value x, double a, double) { return where(x > a, x, 0); }, 1, 1},
};

const NamedActivation& find_activation(std::string_view name) {
  for (const NamedActivation& entry : kNamedActivations) {
    if (same_but_for_case(name, entry.name)) return entry;
  }
  refuse("the activation '{}' is not supported", name);
}

Results named_activation(const Call& call) {
  const NamedActivation& entry = find_activation(call.node.type);
  return entry.apply(call[0], call.real("alpha", entry.alpha), call.real("beta", entry.beta));
}

Results selu(const Call& call) {
  const bool exact = call.opset >= 6;
  return elu(call[0], call.real("alpha", exact ? 1.67326319 : 1.6732), 0) *
         call.real("gamma", exact ? 1.05070102 : 1.0507);
}

Results gelu(const Call& call) {
  const bool approximate = call.choice("approximate", {"none", "tanh"}) == "tanh";
  return map(approximate ? Opcode::gelu_tanh : Opcode::gelu, call[0]);
}

template <Opcode opcode>
Results biased(const Call& call) {
  return map(opcode, plus(call[0], call.optional(1)));
}

Results gelu_of_product(const Call& call) {
  return map(Opcode::gelu_tanh, plus(matmul(call[0], call[1]), call.optional(2)));
}

Results split_gelu(const Call& call) {
  const Value x = call[0] + call[1];
  const Values halves = split_into(x, x.rank() - 1, Extents(2, x.dim(-1) / 2));
  return halves[0] * map(Opcode::gelu, halves[1]);
}

Results bias_add(const Call& call) { return call[0] + call[1] + call[2]; }

Results quick_gelu(const Call& call) {
  return activate(call[0], "Swish", call.real("alpha", 1.702));
}

Results swiglu(const Call& call) {
  return activate(call[0], "Swish", call.real("alpha", 1)) * call[1];
}

Results prelu(const Call& call) {
  const Value x = call[0];
  Value slope = call[1];
  // Before opset 7 a vector held one slope a channel.
  if (call.opset < 7 && slope.rank() == 1 && x.rank() > 1) slope = along(slope, 1, x.rank());
  return where(x < 0, x * slope, x);
}

Results shrink(const Call& call) {
  const Value x = widened(call[0]);
  const double limit = call.real("lambd", 0.5), bias = call.real("bias", 0);
  return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), call[0].dtype());
}

// Before opset 13 these worked on all the axes from `axis` on, as one.
Results along_axis(const Call& call, Value (*apply)(Value, int64_t axis)) {
  const Value x = call[0];
  const int64_t axis = normal_axis(call.integer("axis", call.opset < 13 ? 1 : -1), x.rank());
  if (call.opset >= 13 || count(x.shape(), axis + 1, x.rank()) == 1) return apply(x, axis);
  return reshape(apply(flattened(x, axis), 1), x.shape());
}

template <bool logarithm>
Results soft_max(const Call& call) {
  return along_axis(call, [](Value x, int64_t axis) { return softmax(x, axis, logarithm); });
}

Results hard_max(const Call& call) {
  return along_axis(call, [](Value x, int64_t axis) {
    if (x.size() == 0) return x;
    const Value best = reduce(Reduce::Kind::argmax, x, {axis});
    return cast(is_hot(best, x.dim(axis), axis), x.dtype());
  });
}

constexpr Operator kActivationsTable[] = {
    {"Celu", named_activation, 1, "alpha"},
    {"Elu", named_activation, 1, "alpha"},
    {"Gelu", gelu, 1, "approximate"},
    {"HardSigmoid", named_activation, 1, "alpha beta"},
    {"HardSwish", named_activation, 1},
    {"Hardmax", hard_max, 1, "axis"},
    {"LeakyRelu", named_activation, 1, "alpha"},
    {"LogSoftmax", soft_max<true>, 1, "axis"},
    {"Mish", named_activation, 1},
    {"PRelu", prelu, 2},
    {"Relu", named_activation, 1},
    {"Selu", selu, 1, "alpha gamma"},
    {"Shrink", shrink, 1, "bias lambd"},
    {"Sigmoid", named_activation, 1},
    {"Softmax", soft_max<false>, 1, "axis"},
    {"Softplus", named_activation, 1},
    {"Softsign", named_activation, 1},
    {"SwiGLU", swiglu, 2, "alpha"},
    {"Swish", named_activation, 1, "alpha"},
    {"Tanh", named_activation, 1},
    {"ThresholdedRelu", named_activation, 1, "alpha"},
    {"com.microsoft.BiasAdd", bias_add, 3},
    {"com.microsoft.BiasGelu", biased<Opcode::gelu>, 2},
    {"com.microsoft.BiasSplitGelu", split_gelu, 2},
    {"com.microsoft.FastGelu", biased<Opcode::gelu_tanh>, 2},
    {"com.microsoft.Gelu", gelu, 1},
    {"com.microsoft.GemmFastGelu", gelu_of_product, 3},
    {"com.microsoft.QuickGelu", quick_gelu, 1, "alpha"},
};

}  // namespace

const Operators kActivations = kActivationsTable;

Value activate(Value x, std::string_view name, std::optional<double> alpha,
               std::optional<double> beta) {
  const NamedActivation& entry = find_activation(name);
  return entry.apply(x, alpha.value_or(entry.alpha), beta.value_or(entry.beta));
}

bool same_but_for_case(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](unsigned char x, unsigned char y) {
    return std::tolower(x) == std::tolower(y);
  });
}

int parameter_count(std::string_view activation) { return find_activation(activation).parameters; }

}  // namespace rabbet::onnx
