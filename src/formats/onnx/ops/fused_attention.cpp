// The attention operators that ONNX Runtime's optimiser and model builder leave in files.
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/attention.h"
#include "ir/rotary.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {
namespace {

// The mask is the keys' lengths [B], their ends and then starts [2B], or flags [B,T] or [B,S,T].
Value padding_bias(const Call& call, Value mask, Value k) {
  if (!mask) return mask;
  const Extent batch = k.dim(0);
  Value seen;
  if (mask.rank() == 1 && (mask.size() == batch || mask.size() == 2 * batch)) {
    const Value key = positions(call.builder, k.dim(2), 3, 4, mask.dtype());
    seen = key < along(slice(mask, 0, 0, batch), 0, 4);
    if (mask.size() > batch) seen = seen & (key >= along(slice(mask, 0, batch, batch), 0, 4));
  } else if (mask.rank() == 2 || mask.rank() == 3) {
    seen = reshape(mask, {mask.dim(0), 1, -1, mask.dim(-1)}) > 0;
  } else {
    refuse("a mask of {} is not supported", text(mask.type()));
  }
  return where(seen, literal(k, 0), call.real("mask_filter_value", -10000));
}

// Input 5 is a bias for the scores in both operators that come here.
Value attend_masked(const Call& call, Value q, Value k, Value v, Value mask) {
  const Value padding = padding_bias(call, mask, k);
  const Value bias = padding ? plus(padding, call.optional(5)) : call.optional(5);
  return merge_heads(
      attend(q, k, v, scoring_of(call), {.bias = bias, .causal = call.flag("unidirectional")}));
}

void refuse_flags(const Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.integer(name, 0) > 0) refuse("attribute '{}' is supported only when it is off", name);
  }
}

Results projecting_attention(const Call& call) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
  const int64_t heads = call.integer("num_heads");
  const Dims widths = call.has("qkv_hidden_sizes") ? call.integers("qkv_hidden_sizes")
                                                   : Dims(3, int64_t{call[1].dim(1) / 3});
  expect_size(widths.size(), 3, "qkv_hidden_sizes");
  Values qkv = split_into(plus(matmul(call[0], call[1]), call.optional(2)), 2, widths);
  for (Value& part : qkv) part = split_heads(part, heads);
  if (call.optional(4)) {
    for (const int64_t i : {0, 1}) qkv[i + 1] = concat({pick(call[4], 0, i), qkv[i + 1]}, 2);
  }
  return {attend_masked(call, qkv[0], qkv[1], qkv[2], call.optional(3)),
          call.wants(1) ? stack(std::span(qkv).last(2), 0) : Value()};
}

// The three may come packed as [B,S,H,3,D], or the last two as [B,T,H,2,D].
Values separate_inputs(const Call& call) {
  Values qkv;
  for (size_t input = 0; qkv.size() < 3; ++input) {
    const Value x = call[input];
    if (x.rank() != 5) qkv.push_back(x);
    if (x.rank() == 5 && x.dim(3) > 3) fail("input {} packs {} tensors", input, x.dim(3));
    for (int64_t i = 0; x.rank() == 5 && i < x.dim(3); ++i) {
      qkv.push_back(reshape(pick(x, 3, i), {x.dim(0), x.dim(1), x.dim(2) * x.dim(4)}));
    }
  }
  expect_size(qkv.size(), 3, "the packed query, key and value");
  return qkv;
}

Results multi_head_attention(const Call& call) {
  Values qkv = separate_inputs(call);
  Extent start = 0;
  for (Value& part : qkv) {
    // Keys and values that come as [B,H,T,D] were projected, with their bias, in an earlier run.
    if (part.rank() == 4) continue;
    if (call.optional(3)) part = part + slice(call[3], 0, start, part.dim(2));
    start += part.dim(2);
    part = split_heads(part, call.integer("num_heads"));
  }
  // Nothing says whether such queries line up with the first keys or with the last.
  if (call.flag("unidirectional") && qkv[0].dim(2) > 1 && qkv[0].dim(2) != qkv[1].dim(2)) {
    refuse("'unidirectional' needs a new key for each query, but there are {} for {}",
           qkv[1].dim(2), qkv[0].dim(2));
  }
  if (call.optional(6)) {
    for (const size_t i : {1, 2}) qkv[i] = concat({call[5 + i], qkv[i]}, 2);
  }
  return {attend_masked(call, qkv[0], qkv[1], qkv[2], call.optional(4)), qkv[1], qkv[2]};
}

Results cached_rotary_embedding(const Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  if (call.real("scale", 1) != 1) refuse("attribute 'scale' is supported only when it is 1");
  const bool merged = call[0].rank() == 3;
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  const int64_t pairs =
      positive(stated != 0 ? Extent(stated / 2) : call[2].dim(1), "the cache's width");
  const int64_t heads = call.integer("num_heads", 0);
  const Value x =
      merged ? split_heads(call[0], heads != 0 ? Extent(heads) : call[0].dim(2) / 2 / pairs)
             : call[0];
  // One number is the position of the first token.
  const Value ids =
      call[1].size() == 1 ? reshape(call[1], {}) + positions(call.builder, x.dim(2)) : call[1];
  const auto angles = [&](size_t input) { return gather(slice(call[input], 1, 0, pairs), ids, 0); };
  const Value y = rotate_pairs(x, angles(2), angles(3), call.flag("interleaved"));
  return merged ? merge_heads(y) : y;
}

constexpr Operator kFusedAttentionTable[] = {
    {"com.microsoft.Attention", projecting_attention, 6,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, 8,
     "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.RotaryEmbedding", cached_rotary_embedding, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
};

}  // namespace

const Operators kFusedAttention = kFusedAttentionTable;

}  // namespace rabbet::onnx
