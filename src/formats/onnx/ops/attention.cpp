// Attention and rotary embeddings of the standard domain.
#include "formats/onnx/ops/attention.h"

#include <cmath>
#include <limits>

#include "base/allowance.h"

namespace rabbet::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Value query_positions(Value q, Value k, const Visibility& visible) {
  const Value index = positions(q.builder(), q.dim(2), 2, 4);
  if (visible.offset) return index + along(visible.offset, 0, 4);
  return visible.lengths ? index + along(visible.lengths, 0, 4) - q.dim(2)
                         : index + (k.dim(2) - q.dim(2));
}

// All of `visible` as one term for the scores; absent if it hides nothing.
Value bias_of(Value q, Value k, const Visibility& visible) {
  const Value key = positions(q.builder(), k.dim(2), 3, 4), query = query_positions(q, k, visible);
  Value seen;
  const auto require = [&](Value condition) { seen = seen ? seen & condition : condition; };
  if (visible.lengths) require(key < along(visible.lengths, 0, 4));
  if (visible.causal) require(key <= query);
  if (visible.left >= 0) require(key >= query - visible.left);
  if (visible.right >= 0) require(key <= query + visible.right);
  const Value bias = visible.bias ? with_rank(cast(visible.bias, q.dtype()), 4) : Value();
  return seen ? where(seen, bias ? bias : literal(q, 0), kHidden) : bias;
}

// Masks by lengths and causality alone, which the primitive does without a tensor.
Value attend_unbiased(Value q, Value k, Value v, double scale, const Visibility& visible) {
  const Attention op{scale, false, static_cast<bool>(visible.lengths), visible.causal};
  if (!visible.lengths) return emit(op, {q, k, v});
  const Value y = emit(op, {q, k, v, cast(visible.lengths, DType::i32)});
  const Value last_seen =
      visible.causal ? query_positions(q, k, visible) : along(visible.lengths, 0, 4) - 1;
  return where(last_seen < 0, 0, y);
}

// One copy of each group's keys or values for each of its heads.
Value for_each_head(Value x, int64_t heads) {
  const Shape spread{x.dim(0), x.dim(1), heads / positive(x.dim(1), "heads"), x.dim(2), x.dim(3)};
  return reshape(broadcast_to(unsqueeze(x, 2), spread), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Value attend_in_stages(Value q, Value k, Value v, double scale, double cap, Value bias,
                       Values& stages) {
  const Value scores = matmul(widened(q), transposed(for_each_head(widened(k), q.dim(1)))) * scale;
  const Value capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Value biased = bias ? capped + widened(bias) : capped;
  const Value blind = equal(reduce(Reduce::Kind::max, biased, {3}), kHidden);
  const Value weights = where(blind, 0, softmax(biased, 3));
  stages = {scores, capped, biased, weights};
  return cast(matmul(weights, for_each_head(cast(v, weights.dtype()), q.dim(1))), q.dtype());
}

// A mask that is shorter than the keys hides the rest.
Value mask_as_bias(Value mask, Value q, int64_t keys) {
  if (!mask) return mask;
  if (mask.dtype() == DType::boolean) mask = where(mask, literal(q, 0), kHidden);
  mask = with_rank(cast(mask, q.dtype()), 4);
  return pad(mask, Dims(4), {0, 0, 0, std::max<int64_t>(keys - mask.dim(3), 0)}, PadMode::constant,
             literal(q, kHidden));
}

Results attention(const Call& call) {
  const bool merged = call[0].rank() == 3;
  const auto heads = [&](size_t input, std::string_view count) {
    return merged ? split_heads(call[input], call.integer(count)) : call[input];
  };
  const Value q = heads(0, "q_num_heads");
  Value k = heads(1, "kv_num_heads"), v = heads(2, "kv_num_heads");
  const int64_t past = call.optional(4) ? call[4].dim(2) : 0;
  if (call.optional(4)) {
    k = concat({call[4], k}, 2);
    v = concat({call[5], v}, 2);
  }
  Visibility visible{mask_as_bias(call.optional(3), q, k.dim(2)),
                     call.optional(6),
                     {},
                     call.flag("is_causal"),
                     call.integer("left_window_size", -1),
                     call.integer("right_window_size", -1)};
  if (!visible.lengths && past != k.dim(2) - q.dim(2))
    visible.offset = integer_scalar(call.builder, past);
  Values stages;
  const Value y = attend(call, q, k, v, visible, call.wants(3) ? &stages : nullptr);
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3)
    refuse("attribute 'qk_matmul_output_mode' is {}, which is not 0 to 3", stage);
  return {merged ? merge_heads(y) : y, k, v,
          call.wants(3) ? cast(stages[stage], q.dtype()) : Value()};
}

Results rotary_embedding(const Call& call) {
  const bool merged = call[0].rank() == 3;
  const Value x = merged ? split_heads(call[0], call.integer("num_heads")) : call[0];
  const int64_t turned = call.integer("rotary_embedding_dim", 0);
  const auto angles = [&](size_t input) {
    const Value cache = slice(call[input], -1, 0, (turned != 0 ? turned : x.dim(3)) / 2);
    return call.optional(3) ? gather(cache, call[3], 0) : cache;
  };
  const Value y = rotate(x, angles(1), angles(2), call.flag("interleaved"));
  return merged ? merge_heads(y) : y;
}

// The state [B,G,Dk,Dv] decays, takes in the outer product of a key and a value, and is read by
// the queries of its group, one token after another.
Results linear_attention(const Call& call) {
  const size_t rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const int64_t groups = call.integer("kv_num_heads");
  const auto grouped = [&](size_t input) { return split_heads(widened(call[input]), groups); };
  const Value q = grouped(0), k = grouped(1), v = grouped(2);
  const int64_t batch = k.dim(0), features = k.dim(3);
  expect_size(call[0].dim(2), checked_mul(call.integer("q_num_heads"), features),
              "the query's last axis");
  const Value decay = rule < 2 ? exp(grouped(4)) : Value();
  const Value rate = rule % 2 == 0 ? split_heads(widened(call[5]), call[5].dim(-1)) : Value();
  Value state = call.optional(3)
                    ? widened(call[3])
                    : full(call.builder, k.dtype(), {batch, groups, features, v.dim(3)}, 0);
  spend_nodes(k.dim(2), 8);
  Values outputs;
  for (int64_t t = 0; t < k.dim(2); ++t) {
    const auto now = [t](Value x) { return slice(x, 2, t, 1); };
    if (decay) state = state * transposed(now(decay));
    const Value update = rate ? now(rate) * (now(v) - matmul(now(k), state)) : now(v);
    state = state + transposed(now(k)) * update;
    outputs.push_back(
        reshape(matmul(reshape(now(q), {batch, groups, -1, features}), state), {batch, 1, -1}));
  }
  const double scale = call.real("scale", 0);
  return {
      cast(concat(outputs, 1) * (scale != 0 ? scale : 1 / std::sqrt(features)), call[0].dtype()),
      cast(state, call[call.optional(3) ? 3 : 0].dtype())};
}

constexpr Operator kAttentionTable[] = {
    {"Attention", attention, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"LinearAttention", linear_attention, 6,
     "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"RotaryEmbedding", rotary_embedding, 4, "interleaved num_heads rotary_embedding_dim"},
};

}  // namespace

const Family kAttention = kAttentionTable;

Value split_heads(Value x, int64_t heads) {
  expect_rank(x, 3, "an operand with merged heads");
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / positive(heads, "heads")}), 2,
                   1);
}

Value merge_heads(Value x) {
  return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value attend(const Call& call, Value q, Value k, Value v, const Visibility& visible,
             Values* stages) {
  for (const Value operand : {q, k, v}) expect_rank(operand, 4, "each of Q, K and V");
  const double cap = call.real("softcap", 0), stated = call.real("scale", 0);
  const double scale = stated != 0 ? stated : 1 / std::sqrt(q.dim(3));
  if (stages || cap > 0 || v.dtype() != q.dtype()) {
    Values unwanted;
    return attend_in_stages(q, k, v, scale, cap, bias_of(q, k, visible),
                            stages ? *stages : unwanted);
  }
  if (!visible.bias && !(visible.causal && visible.offset) && visible.left < 0 &&
      visible.right < 0) {
    return attend_unbiased(q, k, v, scale, visible);
  }
  const Value bias = bias_of(q, k, visible);
  const Value blind = equal(reduce(Reduce::Kind::max, bias, {3}), kHidden);
  if (!visible.lengths) return where(blind, 0, emit(Attention{scale, true}, {q, k, v, bias}));
  // A cache may hold anything after its length.
  const Value lengths = cast(visible.lengths, DType::i32);
  return where(blind, 0, emit(Attention{scale, true, true}, {q, k, v, bias, lengths}));
}

Value rotate(Value x, Value cos, Value sin, bool interleaved) {
  expect_rank(x, 4, "the input");
  const int64_t pairs = cos.dim(-1);
  cos = unsqueeze(with_rank(cos, 3), 1);
  sin = unsqueeze(with_rank(sin, 3), 1);
  const Value a = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value b = interleaved ? slice(x, 3, 1, pairs, 2) : slice(x, 3, pairs, pairs);
  const Values halves{a * cos - b * sin, a * sin + b * cos};
  const Value turned = interleaved
                           ? reshape(stack(halves, 4), {x.dim(0), x.dim(1), x.dim(2), 2 * pairs})
                           : concat(halves, 3);
  return concat({turned, slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

}  // namespace rabbet::onnx
