// ONNX Runtime's GroupQueryAttention: rotary embedding, a cache of keys and values, and attention.
// The lengths stay data, so while the caches keep their size, one plan serves every token.
#include <algorithm>
#include <cctype>
#include <utility>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/attention.h"
#include "ir/rotary.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/norms.h"

namespace rabbet::onnx {
namespace {

// The operator's inputs by name. All but the query and the two lengths may be absent.
struct GroupQueryInputs {
  explicit GroupQueryInputs(const Call& call) : call(call) {}

  const Call& call;
  Value query = call[0], key = call.optional(1), value = call.optional(2);
  KeyValueCache past{call.optional(3), call.optional(4)};
  Value lengths = reshape(cast(call[5], DType::i64), {-1}) + 1;  // Of each entry, after this step.
  Value total = reshape(cast(call[6], DType::i64), {});
  Value cos = call.optional(7), sin = call.optional(8), position_ids = call.optional(9);
  Value bias = call.optional(10), sinks = call.optional(11);
  Value query_gain = call.optional(14), key_gain = call.optional(15);
  Value query_lengths = call.optional(16);
};

// Each is [B,heads,length,D].
struct QueryKeyValue {
  Value q, k, v;
};

// Where the tokens of this step stand. Each is int64[B].
struct StepPlaces {
  Value starts;
  Value counts;  // The tokens that are no padding.
};

void refuse_unsupported_settings(const Call& call) {
  if (call.flag("qk_output")) refuse("attribute 'qk_output' is supported only when it is off");
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    const std::string_view type = call.string(name, "NONE");
    const auto upper = [](unsigned char letter) { return std::toupper(letter); };
    if (!std::ranges::equal(type, std::string_view("NONE"), {}, upper))
      refuse("attribute '{}' is '{}', but quantized caches are not supported", name, type);
  }
  if (call.integer("kv_cache_bit_width", 0) != 0)
    refuse("attribute 'kv_cache_bit_width' is set, but quantized caches are not supported");
  // Versions of ONNX Runtime read it as no window, or as one that hides everything.
  const int64_t window = call.integer("local_window_size", -1);
  if (window == 0) refuse("attribute 'local_window_size' is 0, which has no agreed meaning");
  if (window > 0 && !call.flag("causal", true)) fail("'local_window_size' needs 'causal'");
  if (window < 0 && call.flag("sliding_window_cache"))
    fail("'sliding_window_cache' needs a 'local_window_size'");
}

QueryKeyValue split_into_heads(const GroupQueryInputs& in) {
  const int64_t heads = positive(in.call.integer("num_heads"), "num_heads");
  const int64_t groups = positive(in.call.integer("kv_num_heads"), "kv_num_heads");
  if (in.key) {
    return {split_heads(in.query, heads), split_heads(in.key, groups),
            split_heads(in.value, groups)};
  }
  const Value packed = split_heads(in.query, checked_add(heads, checked_mul(2, groups)));
  const Values parts = split_into(packed, 1, {heads, groups, groups});
  return {parts[0], parts[1], parts[2]};
}

void normalize_heads(const GroupQueryInputs& in, QueryKeyValue& qkv) {
  if (!in.query_gain && !in.key_gain) return;
  const double epsilon = in.call.real("qk_norm_epsilon", 1e-6F);
  const auto normalized = [&](Value x, Value gain, std::string_view own_epsilon) {
    return layer_norm(x, -1, in.call.real(own_epsilon, epsilon), /*center=*/false, gain, {});
  };
  qkv.q = normalized(qkv.q, in.query_gain, "q_norm_epsilon");
  qkv.k = normalized(qkv.k, in.key_gain, "k_norm_epsilon");
}

// True in the step of a first prompt, which starts at 0 and may be padded at its end. Absent if
// this is known to be none.
Value first_prompt_flag(const GroupQueryInputs& in, Extent tokens) {
  if (in.query_lengths) return {};
  if (in.total.is_known() && need_extents(in.total)[0] != tokens) return {};
  return equal(in.total, tokens);
}

// A start is negative, which fails the run, if the lengths are not possible.
StepPlaces places_of_step(const GroupQueryInputs& in, Extent tokens, Value is_first,
                          std::optional<Extent> capacity) {
  Value valid = in.lengths > 0;
  if (capacity) valid = valid & (in.lengths <= *capacity);
  Value counts = integer_scalar(in.call.builder, tokens, in.lengths.dtype());
  if (in.query_lengths) {
    counts = reshape(cast(in.query_lengths, DType::i64), in.lengths.shape());
    valid = valid & (counts >= 0) & (counts <= tokens);
  }
  Value starts = in.lengths - counts;
  if (is_first) {
    starts = where(is_first, 0, starts);
    counts = where(is_first, minimum(in.lengths, tokens), counts);
  }
  return {where(valid, starts, -1), counts};
}

Angles angles_of_step(const GroupQueryInputs& in, Extent tokens, Value starts, Value is_first) {
  if (!in.call.flag("do_rotary")) return {};
  if (!in.cos || !in.sin) fail("'do_rotary' needs the inputs 'cos_cache' and 'sin_cache'");
  const Value steps = positions(in.call.builder, tokens, 1, 2);
  Value ids = along(starts, 0, 2) + steps;
  if (in.position_ids) {
    expect_rank(in.position_ids, 2, "position_ids");
    // Of a first prompt's, only the very first counts.
    const Value counted_on = pick(pick(in.position_ids, 0, 0), 0, 0) + steps;
    const bool surely_first = is_first && is_first.constant();
    ids = surely_first ? counted_on : slice(in.position_ids, 1, 0, tokens);
    if (is_first && !surely_first) ids = where(is_first, counted_on, ids);
  }
  // Padding may run past the table, or have any id.
  if (in.query_lengths)
    ids = where(steps < along(cast(in.query_lengths, DType::i64), 0, 2), ids, 0);
  ids = unwrapped(ids, in.cos.dim(0));
  return {gather(in.cos, ids, 0), gather(in.sin, ids, 0)};
}

void rotate_heads(const Angles& angles, bool interleaved, QueryKeyValue& qkv) {
  if (!angles.cos) return;
  qkv.q = rotate_pairs(qkv.q, angles.cos, angles.sin, interleaved);
  if (qkv.k.dim(2) > 0) qkv.k = rotate_pairs(qkv.k, angles.cos, angles.sin, interleaved);
}

// The length of caches that were too short for this step.
Extent grown_length(const GroupQueryInputs& in, Extent past, Extent new_keys) {
  const Extent total = need_extents(in.total)[0];
  if (total != past + new_keys && !in.query_lengths) {
    fail("'total_sequence_length' is {}, but there are {} past keys and {} new ones", total, past,
         new_keys);
  }
  return total;
}

// x with `length` rows on its `axis`.
Value lengthened(Value x, int64_t axis, Extent length) {
  Extents after(x.rank());
  after[axis] = length - x.dim(axis);
  return pad(x, Dims(x.rank()), after);
}

// How many of so many `tokens` a windowed cache holds. When it is full, it drops all that the next
// token will not see.
Value resident_rows(Value tokens, int64_t capacity, int64_t window) {
  const int64_t dropped = capacity - window + 1;
  return tokens - maximum(tokens - capacity + (dropped - 1), 0) / dropped * dropped;
}

// The `capacity` rows from `first` on, for each entry of the batch.
Value rows_from(Value cache, Value first, int64_t capacity) {
  Builder& builder = cache.builder();
  const Extent batch = cache.dim(0), groups = cache.dim(1), length = cache.dim(2);
  const Value lines = reshape(positions(builder, batch * groups), {batch, groups, 1});
  const Value rows = minimum(along(first, 0, 3) + positions(builder, capacity), length - 1);
  return gather(reshape(cache, {-1, cache.dim(3)}), lines * length + rows, 0);
}

Value attend_to_rows(const GroupQueryInputs& in, Value q, const KeyValueCache& cache,
                     const StepPlaces& places, bool may_be_padded) {
  const int64_t window = in.call.integer("local_window_size", -1);
  const Extent length = cache.keys.dim(2);
  const Value ends = places.starts + places.counts;
  Visibility visible{.lengths = ends,
                     .causal = in.call.flag("causal", true),
                     .left = window > 0 ? window - 1 : -1};
  if (in.bias) {
    expect_rank(in.bias, 4, "attention_bias");
    visible.bias = lengthened(in.bias, 3, length);
  }
  // The last query stands at the last key, so padding counts as keys.
  if (visible.causal) visible.lengths = places.starts + q.dim(2);
  if (visible.causal && may_be_padded) {
    const Value is_token = positions(q.builder(), length, 3, 4) < along(ends, 0, 4);
    visible.bias = where(is_token, visible.bias ? visible.bias : literal(q, 0), kHiddenScore);
  }
  Scoring scoring = scoring_of(in.call);
  scoring.sinks = in.sinks;
  if (!in.sinks && in.call.integer("smooth_softmax", 0) == 1) scoring.sinks = literal(q, 0);
  return merge_heads(attend(q, cache.keys, cache.values, scoring, visible));
}

// True if these caches and scores are a CacheStep's.
bool is_cache_step(const GroupQueryInputs& in, const QueryKeyValue& qkv) {
  return in.past.keys && in.past.keys.form() == in.past.values.form() &&
         in.past.keys.dim(0) == qkv.q.dim(0) && qkv.k.size() > 0 && in.call.flag("causal", true) &&
         !in.bias && !in.sinks && in.call.integer("smooth_softmax", 0) != 1 &&
         scoring_of(in.call).cap <= 0;
}

Results group_query_attention(const Call& call) {
  refuse_unsupported_settings(call);
  const GroupQueryInputs in(call);
  QueryKeyValue qkv = split_into_heads(in);
  const Extent tokens = qkv.q.dim(2), new_keys = qkv.k.dim(2);
  if (new_keys != tokens && (new_keys != 0 || !in.past.keys))
    fail("there are {} new keys for {} queries", new_keys, tokens);
  KeyValueCache cache = in.past;
  if (!cache.keys) cache = {slice(qkv.k, 2, 0, 0), slice(qkv.v, 2, 0, 0)};
  for (const Value past : {cache.keys, cache.values}) {
    expect_rank(past, 4, "a cache");
    if (!is_float(past.dtype())) refuse("a cache of {} is not supported", name_of(past.dtype()));
  }

  // Only the last segment writes in place. So this question comes first, and all layers whose
  // caches have one length ask the same.
  const Extent past = cache.keys.dim(2);
  const int64_t window = call.integer("local_window_size", -1);
  const bool overflows = need_integers(cast(in.total > past, DType::i64))[0] != 0;
  const bool evicts = overflows && call.flag("sliding_window_cache");
  Extent length = past;
  if (overflows) length = evicts ? past + tokens : grown_length(in, past, new_keys);
  if (evicts && past < window) fail("a cache of {} rows cannot hold a window of {}", past, window);
  if (evicts && in.bias) refuse("'attention_bias' is not supported with 'sliding_window_cache'");
  if (evicts && new_keys == 0) refuse("empty keys are not supported with 'sliding_window_cache'");

  const Value is_first = first_prompt_flag(in, tokens);
  StepPlaces places =
      places_of_step(in, tokens, is_first, evicts ? std::nullopt : std::optional(length));
  normalize_heads(in, qkv);
  Angles angles = angles_of_step(in, tokens, places.starts, is_first);
  const bool may_be_padded = is_first && tokens > 1, interleaved = call.flag("rotary_interleaved");
  const bool is_step = !overflows && !may_be_padded && is_cache_step(in, qkv);
  if (!is_step || interleaved) rotate_heads(std::exchange(angles, {}), interleaved, qkv);
  if (is_step) {
    const Value slots = positions(call.builder, qkv.q.dim(0));
    const Value y = append_and_attend({qkv.q, qkv.k, qkv.v, slots, places.starts, angles}, cache,
                                      scoring_of(call).scale, std::max<int64_t>(window, 0));
    return {merge_heads(y), cache.keys, cache.values};
  }
  if (evicts) places.starts = resident_rows(places.starts, past, window);
  if (new_keys > 0) {
    cache = {lengthened(cache.keys, 2, length), lengthened(cache.values, 2, length)};
    cache = append_to_cache(cache, qkv.k, qkv.v, places.starts);
  } else {
    // The cache is another layer's. With nothing to write, this is what fails on bad lengths.
    places.starts = gather(positions(call.builder, length), unwrapped(places.starts, length), 0);
  }
  const Value y = attend_to_rows(in, qkv.q, cache, places, may_be_padded);
  if (!evicts) return {y, cache.keys, cache.values};
  const Value first = places.starts + places.counts - resident_rows(in.lengths, past, window);
  return {y, rows_from(cache.keys, first, past), rows_from(cache.values, first, past)};
}

constexpr Operator kGroupQueryAttentionTable[] = {
    {"com.microsoft.GroupQueryAttention", group_query_attention, 17,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type"},
};

}  // namespace

const Operators kGroupQueryAttention = kGroupQueryAttentionTable;

}  // namespace rabbet::onnx
