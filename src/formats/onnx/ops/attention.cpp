// Attention and rotary embeddings of the standard domain.
#include "formats/onnx/ops/attention.h"

#include <cmath>

#include "formats/onnx/operators.h"
#include "ir/rotary.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// A mask that is shorter than the keys hides the rest.
Value mask_as_bias(Value mask, Value q, Extent keys) {
  if (!mask) return mask;
  if (mask.dtype() == DType::boolean) mask = where(mask, literal(q, 0), kHiddenScore);
  mask = with_rank(cast(mask, q.dtype()), 4);
  return pad(mask, Dims(4), {0, 0, 0, std::max<Extent>(keys - mask.dim(3), 0)}, PadMode::constant,
             literal(q, kHiddenScore));
}

Value wanted_scores(const Call& call, const ScoreSteps& steps) {
  const int64_t mode = call.integer("qk_matmul_output_mode", 0);
  if (mode == 0) return steps.scaled;
  if (mode == 1) return steps.capped;
  if (mode == 2) return steps.biased;
  if (mode == 3) return steps.weights;
  refuse("attribute 'qk_matmul_output_mode' is {}, which is not 0 to 3", mode);
}

Results attention(const Call& call) {
  const bool merged = call[0].rank() == 3;
  const auto heads = [&](size_t input, std::string_view count) {
    return merged ? split_heads(call[input], call.integer(count)) : call[input];
  };
  const Value q = heads(0, "q_num_heads");
  Value k = heads(1, "kv_num_heads"), v = heads(2, "kv_num_heads");
  const Extent past = call.optional(4) ? call[4].dim(2) : Extent(0);
  if (call.optional(4)) {
    k = concat({call[4], k}, 2);
    v = concat({call[5], v}, 2);
  }
  Visibility visible{.bias = mask_as_bias(call.optional(3), q, k.dim(2)),
                     .lengths = call.optional(6),
                     .causal = call.flag("is_causal"),
                     .left = call.integer("left_window_size", -1),
                     .right = call.integer("right_window_size", -1)};
  if (!visible.lengths && past != k.dim(2) - q.dim(2))
    visible.offset = integer_scalar(call.builder, past);
  ScoreSteps steps;
  const Value y = attend(q, k, v, scoring_of(call), visible, call.wants(3) ? &steps : nullptr);
  const Value scores = wanted_scores(call, steps);
  return {merged ? merge_heads(y) : y, k, v, scores ? cast(scores, q.dtype()) : scores};
}

Results rotary_embedding(const Call& call) {
  const bool merged = call[0].rank() == 3;
  const Value x = merged ? split_heads(call[0], call.integer("num_heads")) : call[0];
  const int64_t turned = call.integer("rotary_embedding_dim", 0);
  const auto angles = [&](size_t input) {
    const Value cache = slice(call[input], -1, 0, (turned != 0 ? Extent(turned) : x.dim(3)) / 2);
    return call.optional(3) ? gather(cache, call[3], 0) : cache;
  };
  const Value y = rotate_pairs(x, angles(1), angles(2), call.flag("interleaved"));
  return merged ? merge_heads(y) : y;
}

Results linear_attention(const Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const int64_t groups = call.integer("kv_num_heads");
  const auto grouped = [&](size_t input) { return split_heads(widened(call[input]), groups); };
  const Value q = grouped(0), k = grouped(1), v = grouped(2);
  const int64_t batch = k.dim(0), features = k.dim(3);
  expect_size(call[0].dim(2), checked_mul(call.integer("q_num_heads"), features),
              "the query's last axis");
  const Value decay = rule.starts_with("gated") ? exp(grouped(4)) : Value();
  const Value rate =
      rule.ends_with("delta") ? split_heads(widened(call[5]), call[5].dim(-1)) : Value();
  Value state = call.optional(3)
                    ? widened(call[3])
                    : full(call.builder, k.dtype(), {batch, groups, features, v.dim(3)}, 0);
  const Value y = attend_linearly(q, k, v, decay, rate, state);
  const double scale = call.real("scale", 0);
  return {cast(y * (scale != 0 ? scale : 1 / std::sqrt(features)), call[0].dtype()),
          cast(state, call[call.optional(3) ? 3 : 0].dtype())};
}

Results flex_attention(const Call& call) {
  const Value q = call[0];
  if (!call.has("score_mod") && !call.has("prob_mod"))
    return attend(q, call[1], call[2], scoring_of(call), {});
  for (const Value operand : call.tensors()) expect_rank(operand, 4, "each of Q, K and V");
  const DType dtype = call.dtype("softmax_precision", working_type(q.dtype()));
  const auto modified = [&](std::string_view name, Value x) {
    if (!call.has(name)) return x;
    const AnyValue given = x;
    const std::vector<AnyValue> results = call.inline_graph(call.graph(name), {&given, 1});
    if (results.size() != 1 || results[0].tensor.shape() != x.shape())
      fail("'{}' must give one tensor of the shape that it takes", name);
    return cast(results[0].tensor, dtype);
  };
  const auto spread = [&](size_t input) {
    return for_each_head(cast(call[input], dtype), q.dim(1));
  };
  const double scale = call.real("scale", 1 / std::sqrt(int64_t{q.dim(3)}));
  const Value scores = modified("score_mod", matmul(cast(q, dtype), transposed(spread(1))) * scale);
  return cast(matmul(modified("prob_mod", softmax(scores, 3)), spread(2)), q.dtype());
}

constexpr Operator kAttentionTable[] = {
    {"Attention", attention, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"LinearAttention", linear_attention, 6,
     "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"RotaryEmbedding", rotary_embedding, 4, "interleaved num_heads rotary_embedding_dim"},
    {"ai.onnx.preview.FlexAttention", flex_attention, 3,
     "prob_mod scale score_mod softmax_precision"},
};

}  // namespace

const Operators kAttention = kAttentionTable;

Scoring scoring_of(const Call& call) {
  return {.scale = call.real("scale", 0), .cap = call.real("softcap", 0)};
}

}  // namespace rabbet::onnx
