// The attention operators that ONNX Runtime's optimiser and model builder leave in files.
#include <cmath>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/attention.h"
#include "formats/onnx/ops/products.h"
#include "ir/rotary.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/indexing.h"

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

// All but `x` may be absent.
struct FusedOperands {
  Value x, projection_bias, mask, score_bias, past;
};

// Gives the result, and if `wants_scores` what the softmax is taken of.
std::pair<Value, Value> attend_masked(const Call& call, const Values& qkv, const FusedOperands& in,
                                      bool wants_scores = false) {
  const Value padding = padding_bias(call, in.mask, qkv[1]);
  const Visibility visible{.bias = padding ? plus(padding, in.score_bias) : in.score_bias,
                           .causal = call.flag("unidirectional")};
  ScoreSteps steps;
  const Value y =
      attend(qkv[0], qkv[1], qkv[2], scoring_of(call), visible, wants_scores ? &steps : nullptr);
  return {merge_heads(y), wants_scores ? cast(steps.biased, y.dtype()) : Value()};
}

void refuse_flags(const Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (call.integer(name, 0) > 0) refuse("attribute '{}' is supported only when it is off", name);
  }
}

// `in.x` has the queries, the keys and the values side by side.
Results attend_projected(const Call& call, const FusedOperands& in) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
  const int64_t heads = call.integer("num_heads");
  const Dims widths = call.has("qkv_hidden_sizes") ? call.integers("qkv_hidden_sizes")
                                                   : Dims(3, int64_t{call[1].dim(1) / 3});
  expect_size(widths.size(), 3, "qkv_hidden_sizes");
  Values qkv = split_into(plus(in.x, in.projection_bias), 2, widths);
  for (Value& part : qkv) part = split_heads(part, heads);
  if (in.past) {
    for (const int64_t i : {0, 1}) qkv[i + 1] = concat({pick(in.past, 0, i), qkv[i + 1]}, 2);
  }
  return {attend_masked(call, qkv, in).first,
          call.wants(1) ? stack(std::span(qkv).last(2), 0) : Value()};
}

Results projecting_attention(const Call& call) {
  return attend_projected(call, {matmul(call[0], call[1]), call.optional(2), call.optional(3),
                                 call.optional(5), call.optional(4)});
}

Results quantized_attention(const Call& call) {
  const Value x = scaled_integer_product(call, 3, 6);
  return attend_projected(
      call,
      {.x = x, .projection_bias = call[2], .mask = call.optional(5), .past = call.optional(8)});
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

// cache[B*W,H,T,D], where the token t of each of W beams comes from beam beams[B,W,t].
Value follow_beams(Value cache, Value beams) {
  expect_rank(beams, 3, "cache_indirection");
  if (beams.dim(1) == 1) return cache;
  const Value firsts = positions(cache.builder(), beams.dim(0), 0, 3, beams.dtype()) * beams.dim(1);
  const Value rows =
      reshape(slice(beams, 2, 0, cache.dim(2)) + firsts, {cache.dim(0), 1, cache.dim(2), 1});
  return gather_elements(cache, broadcast_to(rows, cache.shape()), 0);
}

// Inputs 6 and 7 are the past. With a length, input 8, they are buffers that have room for more.
Results multi_head_attention(const Call& call) {
  const FusedOperands in{call[0], call.optional(3), call.optional(4), call.optional(5)};
  const Value beams = call.optional(9);
  Values qkv = separate_inputs(call);
  Extent start = 0;
  for (Value& part : qkv) {
    // Keys and values that come as [B,H,T,D] were projected, with their bias, in an earlier run.
    if (part.rank() == 4) continue;
    if (in.projection_bias) part = part + slice(in.projection_bias, 0, start, part.dim(2));
    start += part.dim(2);
    part = split_heads(part, call.integer("num_heads"));
  }
  // Nothing says whether such queries line up with the first keys or with the last.
  if (call.flag("unidirectional") && qkv[0].dim(2) > 1 && qkv[0].dim(2) != qkv[1].dim(2)) {
    refuse("'unidirectional' needs a new key for each query, but there are {} for {}",
           qkv[1].dim(2), qkv[0].dim(2));
  }
  const bool is_buffer = call.optional(6) && call.optional(8);
  const Extent length = is_buffer ? call.need_integer(8) : Extent(0);
  Values present = qkv;
  for (size_t i = 1; i < 3 && call.optional(6); ++i) {
    Value past = call[5 + i];
    if (is_buffer) {
      present[i] = write_run(past, qkv[i], with_rank(integer_scalar(call.builder, length), 3));
      past = slice(past, 2, 0, length);
    }
    qkv[i] = concat({is_buffer && beams ? follow_beams(past, beams) : past, qkv[i]}, 2);
    if (!is_buffer) present[i] = qkv[i];
  }
  const auto [y, scores] = attend_masked(call, qkv, in, call.wants(3));
  return {y, present[1], present[2], scores};
}

// T5's buckets of distances: exact up to half of them, and then logarithmic.
Results relative_position_bias(const Call& call) {
  // So that rounding does not put a bucket's first distance before it.
  constexpr double kMargin = 1e-4;
  const Value table = call[0];
  expect_rank(table, 2, "bias_table");
  const bool both_ways = call.flag("is_bidirectional");
  const int64_t buckets = table.dim(0) / (both_ways ? 2 : 1),
                exact = positive(buckets / 2, "the buckets");
  const auto places = [&](size_t input, int64_t axis) {
    return positions(call.builder, call.need_integer(input), axis, 2, DType::f32);
  };
  const Value offset = places(2, 1) - places(1, 0),
              distance = both_ways ? abs(offset) : maximum(-offset, 0);
  const double range =
      std::log(static_cast<double>(call.integer("max_distance")) / static_cast<double>(exact));
  const Value far =
      minimum(log(distance / exact) / range * (buckets - exact) + (exact + kMargin), buckets - 1);
  Value bucket = cast(where(distance < exact, distance, far), DType::i32);
  if (both_ways) bucket = where(offset > 0, bucket + buckets, bucket);
  return unsqueeze(gather(reshape(table, {table.dim(1), table.dim(0)}), bucket, 1), 0);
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
    {"com.microsoft.MultiHeadAttention", multi_head_attention, 10,
     "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.QAttention", quantized_attention, 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"com.microsoft.RelativePositionBias", relative_position_bias, 3,
     "is_bidirectional max_distance"},
    {"com.microsoft.RotaryEmbedding", cached_rotary_embedding, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
};

}  // namespace

const Operators kFusedAttention = kFusedAttentionTable;

}  // namespace rabbet::onnx
