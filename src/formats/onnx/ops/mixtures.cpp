// ONNX Runtime's mixtures of experts, with float weights and with integers of few bits.
#include <cmath>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "formats/onnx/ops/blocks.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/experts.h"
#include "ops/quantized.h"

namespace rabbet::onnx {
namespace {

// One expert: down(activation(first(x)) * third(x)), where `first` may hold the third's rows too.
struct FeedForward {
  enum Layer : uint8_t { kFirst, kDown, kThird, kLayers };
  enum Part : uint8_t { kWeights, kBias, kScales, kZeros, kParts };

  Value operator()(Value x, std::span<const Value> operands) const {
    const auto project = [&](Value rows, Layer layer) {
      return projected(rows, operands.subspan(size_t{layer} * kParts), bits[layer]);
    };
    Value gate = project(x, kFirst), linear;
    if (operands[size_t{kThird} * kParts]) {
      linear = project(x, kThird);
    } else if (activation == "swiglu" || activation == "geglu") {
      const Extent half = gate.dim(1) / 2;
      linear = interleaved ? slice(gate, 1, 1, half, 2) : slice(gate, 1, half, half);
      gate = slice(gate, 1, 0, half, interleaved ? 2 : 1);
    }
    return project(activated(gate, linear), kDown);
  }

  Value projected(Value x, std::span<const Value> parts, int64_t width) const {
    const Value w = parts[kWeights];
    expect_rank(w, 2, "an expert's weights");
    if (!parts[kScales]) return plus(matmul(x, transposed(w)), parts[kBias]);
    // Without blocks, a row has one scale, and the zero points of all rows share their bytes.
    const int64_t rows = w.dim(0), depth = x.dim(1);
    Value zeros = parts[kZeros];
    if (zeros && parts[kScales].rank() == 1)
      zeros = cast(slice(unpack_bits(zeros, width), 0, 0, rows), DType::f32);
    const int64_t block =
        depth /
        positive(parts[kScales].size() / positive(rows, "an expert's rows"), "an expert's scales");
    return plus(
        block_matmul(x, few_bit_weights({rows, depth, width, block}, w, parts[kScales], zeros),
                     int8),
        parts[kBias]);
  }

  Value activated(Value gate, Value linear) const {
    if (activation == "swiglu")
      return activate(minimum(gate, limit), "Swish", alpha) * (clamp(linear, -limit, limit) + beta);
    if (activation == "relu") gate = maximum(gate, 0);
    if (activation == "silu") gate = map(Opcode::silu, gate);
    if (activation == "gelu" || activation == "geglu") gate = map(Opcode::gelu_tanh, gate);
    return linear ? gate * linear : gate;
  }

  std::string_view activation;
  bool interleaved, int8;
  double alpha, beta, limit;
  std::array<int64_t, kLayers> bits{};
};

FeedForward feed_forward(const Call& call) {
  for (const std::string_view name : {"use_sparse_mixer", "swiglu_limit_after_activation"}) {
    if (call.flag(name)) refuse("attribute '{}' is supported only when it is off", name);
  }
  return {.activation = call.choice("activation_type",
                                    {"relu", "gelu", "silu", "swiglu", "geglu", "identity"}),
          .interleaved = call.integer("swiglu_fusion", 0) != 2,
          .int8 = allows_int8(call),
          .alpha = call.real("activation_alpha", 1),
          .beta = call.real("activation_beta", 0),
          .limit = call.real("swiglu_limit", HUGE_VAL)};
}

// The router's scores choose the experts. Their shares come from `given`, or else from a softmax.
Value mix_experts(const Call& call, const FeedForward& expert, const Values& operands, Value given,
                  bool normalizes) {
  expect_min_rank(call[0], 2, "the input");
  const Value x = flattened(call[0], call[0].rank() - 1), scores = widened(call[1]);
  expect_rank(scores, 2, "router_probs");
  expect_size(scores.dim(0), x.dim(0), "the rows of router_probs");
  for (const Value operand : operands) {
    if (operand) expect_size(operand.dim(0), scores.dim(1), "the experts of each operand");
  }
  const Value chosen =
      call.builder.add(TopK{1, positive(call.integer("k", 1), "k")}, {&scores, 1})[1];
  Value shares = gather_elements(given ? widened(given) : softmax(scores, 1), chosen, 1);
  if (normalizes) shares = shares / sum(shares, {1});
  const Value answers =
      consult_experts(x, chosen, {reinterpret_cast<uintptr_t>(&call.node), expert, operands});
  return reshape(cast(sum(widened(answers) * unsqueeze(shares, 2), {1}, false), x.dtype()),
                 call[0].shape());
}

Results float_mixture(const Call& call) {
  Values operands;
  for (size_t layer = 0; layer < FeedForward::kLayers; ++layer)
    operands.insert(operands.end(),
                    {call.optional(2 + 2 * layer), call.optional(3 + 2 * layer), {}, {}});
  return mix_experts(call, feed_forward(call), operands, {},
                     call.flag("normalize_routing_weights"));
}

Results quantized_mixture(const Call& call) {
  call.choice("quant_type", {"int"});
  if (call.integer("weights_prepacked", 0) > 0)
    refuse("attribute 'weights_prepacked' is set, so the weights are laid out for one GPU");
  FeedForward expert = feed_forward(call);
  Values operands;
  for (size_t layer = 0; layer < FeedForward::kLayers; ++layer) {
    const size_t first = 2 + 3 * layer;
    const Value weights = call.optional(first);
    operands.insert(operands.end(),
                    {weights, call.optional(first + 2), weights ? call[first + 1] : Value(),
                     call.optional(11 + layer)});
    const std::string own = fmt::format("fc{}_expert_weight_bits", layer + 1);
    expert.bits[layer] = code_bits(call, call.has(own) ? own : "expert_weight_bits");
  }
  // On the CPU, ONNX Runtime takes the softmax of the chosen scores alone.
  const Value given = call.optional(14);
  return mix_experts(call, expert, operands, given,
                     !given || call.flag("normalize_routing_weights"));
}

constexpr Operator kMixturesTable[] = {
    {"com.microsoft.MoE", float_mixture, 8,
     "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
     "swiglu_limit swiglu_limit_after_activation use_sparse_mixer"},
    {"com.microsoft.QMoE", quantized_mixture, 15,
     "accuracy_level activation_alpha activation_beta activation_type block_size "
     "expert_weight_bits "
     "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k "
     "normalize_routing_weights quant_type swiglu_fusion swiglu_limit "
     "swiglu_limit_after_activation "
     "use_sparse_mixer weights_prepacked"},
};

}  // namespace

const Operators kMixtures = kMixturesTable;

}  // namespace rabbet::onnx
