#include "ops/attention.h"

#include <cmath>

#include "base/allowance.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/indexing.h"

namespace rabbet {
namespace {

// What one token of linear attention counts against the limit on nodes.
constexpr int64_t kNodesPerToken = 8;

// A window of more keys hides none.
constexpr int64_t kLongestWindow = 1 << 30;

double scale_of(const Scoring& scoring, Value q) {
  return scoring.scale != 0 ? scoring.scale : 1 / std::sqrt(int64_t{q.dim(3)});
}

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
  return seen ? where(seen, bias ? bias : literal(q, 0), kHiddenScore) : bias;
}

// True if CacheAttention sees the same keys.
bool reads_cache(const Visibility& visible) {
  return visible.lengths && visible.right < 0 &&
         (visible.causal ? !visible.offset : visible.left < 0);
}

Value attend_to_cache(Value q, Value k, Value v, double scale, const Visibility& visible) {
  const CacheAttention op{
      .scale = scale,
      .causal = visible.causal,
      .has_mask = static_cast<bool>(visible.bias),
      .window = visible.left < 0 ? 0 : std::min(visible.left, kLongestWindow) + 1};
  const Value lengths = cast(visible.lengths, DType::i32);
  if (!visible.bias) return emit(op, {q, k, v, lengths});
  return emit(op, {q, k, v, lengths, with_rank(cast(visible.bias, q.dtype()), 4)});
}

Value softmax_with_sinks(Value scores, Value sinks) {
  if (!sinks) return softmax(scores, 3);
  const Value column = broadcast_to(along(cast(sinks, scores.dtype()), 1, 4),
                                    {scores.dim(0), scores.dim(1), scores.dim(2), 1});
  return slice(softmax(concat({scores, column}, 3), 3), 3, 0, scores.dim(3));
}

Value attend_in_steps(Value q, Value k, Value v, const Scoring& scoring, const Visibility& visible,
                      ScoreSteps& steps) {
  // A cache may hold anything after its length. `axis` is that of the keys.
  const auto within_length = [&](Value x, int64_t axis) {
    if (!visible.lengths) return x;
    return where(positions(q.builder(), k.dim(2), axis, 4) < along(visible.lengths, 0, 4), x, 0);
  };
  // A token has the same logits however its text is cut into chunks.
  const MatMul product{.steady = static_cast<bool>(visible.lengths)};
  const Value scores =
      emit(product, {widened(q), transposed(for_each_head(widened(k), q.dim(1)))}) *
      scale_of(scoring, q);
  const Value capped = scoring.cap > 0 ? tanh(scores / scoring.cap) * scoring.cap : scores;
  const Value bias = bias_of(q, k, visible);
  const Value biased = bias ? within_length(capped, 3) + widened(bias) : capped;
  const Value blind = equal(reduce(Reduce::Kind::max, biased, {3}), kHiddenScore);
  const Value weights = where(blind, 0, softmax_with_sinks(biased, scoring.sinks));
  steps = {scores, capped, biased, weights};
  const Value values = within_length(cast(v, weights.dtype()), 2);
  return cast(emit(product, {weights, for_each_head(values, q.dim(1))}), q.dtype());
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  expect_rank(x, 3, "an operand with merged heads");
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / positive(heads, "heads")}), 2,
                   1);
}

Value merge_heads(Value x) {
  return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value for_each_head(Value x, int64_t heads) {
  const Extents spread{x.dim(0), x.dim(1), heads / positive(x.dim(1), "heads"), x.dim(2), x.dim(3)};
  return reshape(broadcast_to(unsqueeze(x, 2), spread), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Value attend(Value q, Value k, Value v, const Scoring& scoring, const Visibility& visible,
             ScoreSteps* steps) {
  for (const Value operand : {q, k, v}) expect_rank(operand, 4, "each of Q, K and V");
  const double scale = scale_of(scoring, q);
  const bool is_plain = !steps && scoring.cap <= 0 && !scoring.sinks;
  if (is_plain && reads_cache(visible) && k.dtype() == v.dtype())
    return attend_to_cache(q, k, v, scale, visible);
  if (!is_plain || v.dtype() != q.dtype()) {
    ScoreSteps unwanted;
    return attend_in_steps(q, k, v, scoring, visible, steps ? *steps : unwanted);
  }
  if (!visible.bias && !(visible.causal && visible.offset) && visible.left < 0 &&
      visible.right < 0 && !visible.lengths) {
    return emit(Attention{.scale = scale, .causal = visible.causal}, {q, k, v});
  }
  const Value bias = bias_of(q, k, visible);
  const Value blind = equal(reduce(Reduce::Kind::max, bias, {3}), kHiddenScore);
  const Attention op{
      .scale = scale, .has_mask = true, .has_lengths = static_cast<bool>(visible.lengths)};
  if (!visible.lengths) return where(blind, 0, emit(op, {q, k, v, bias}));
  // A cache may hold anything after its length.
  const Value lengths = cast(visible.lengths, DType::i32);
  return where(blind, 0, emit(op, {q, k, v, bias, lengths}));
}

KeyValueCache append_to_cache(const KeyValueCache& cache, Value k, Value v, Value starts) {
  const Value places = along(starts, 0, 3) + positions(k.builder(), k.dim(2));
  const auto written = [&](Value old, Value rows) {
    return write_rows(old, cast(rows, old.dtype()), places);
  };
  return {written(cache.keys, k), written(cache.values, v)};
}

Value append_and_attend(const NewTokens& tokens, KeyValueCache& cache, double scale,
                        int64_t window) {
  const auto [q, k, v, slots, starts, angles] = tokens;
  ValueList operands{q, k, v, cache.keys, cache.values, slots, starts};
  for (const Value x : {angles.cos, angles.sin}) {
    if (x) operands.push_back(broadcast_to(x, {q.dim(0), q.dim(2), x.dim(-1)}));
  }
  const CacheStep op{.scale = scale_of({.scale = scale}, q),
                     .turns = static_cast<bool>(angles.cos),
                     .window = std::min(window, kLongestWindow)};
  const ValueList results = q.builder().add(op, operands);
  cache = {results[1], results[2]};
  return results[0];
}

Value attend_linearly(Value q, Value k, Value v, Value decay, Value rate, Value& state) {
  const int64_t batch = k.dim(0), groups = k.dim(1), features = k.dim(3);
  spend_nodes(k.dim(2), kNodesPerToken);
  std::vector<Value> outputs;
  for (int64_t t = 0; t < k.dim(2); ++t) {
    const auto now = [t](Value x) { return slice(x, 2, t, 1); };
    if (decay) state = state * transposed(now(decay));
    const Value update = rate ? now(rate) * (now(v) - matmul(now(k), state)) : now(v);
    state = state + transposed(now(k)) * update;
    outputs.push_back(
        reshape(matmul(reshape(now(q), {batch, groups, -1, features}), state), {batch, 1, -1}));
  }
  return concat(outputs, 1);
}

}  // namespace rabbet
