#include "formats/decoder/exported/growing_caches.h"

#include <utility>

#include "base/error.h"
#include "formats/decoder/exported/turned_halves.h"
#include "ops/axes.h"
#include "passes/pattern_matching.h"

namespace rabbet::decoder {
namespace {

bool is_transposed(Value columns, Value keys) {
  if (is_same(columns, transposed(keys))) return true;
  // The dynamo exporter swaps the axes in three dimensions.
  const Value flat = transposed(reshape(keys, {-1, keys.dim(2), keys.dim(3)}));
  return is_same(columns, reshape(flat, {keys.dim(0), keys.dim(1), keys.dim(3), keys.dim(2)}));
}

// True if `x` has so many heads that `cache` could have been repeated for them.
bool has_heads_for(Value x, Value cache) {
  return cache && x.rank() == 4 && x.dim(1) % cache.dim(1) == 0;
}

struct Factored {
  Value x;
  double factor;
};

Factored factored(Value y) {
  const auto [x, factor] = unscaled(Expr(y.builder().graph(), y.id()));
  if (!x.is_value() || !(factor > 0)) return {y, 1};
  return {{y.builder(), x.id()}, factor};
}

// Tokens that lie in one row, with a row for each sequence.
NewTokens parted(NewTokens tokens) {
  const int64_t batch = tokens.slots.size();
  for (Value* x : {&tokens.q, &tokens.k, &tokens.v})
    *x = move_axis(reshape(*x, {x->dim(1), batch, -1, x->dim(3)}), 1, 0);
  for (Value* x : {&tokens.angles.cos, &tokens.angles.sin}) {
    if (*x) *x = reshape(*x, {batch, -1, x->dim(2)});
  }
  return tokens;
}

}  // namespace

GrowingCaches::GrowingCaches(const Feed& feed, Value ids, RuleOfLayer rule_of)
    : feed_(feed), ids_(ids), rule_of_(std::move(rule_of)), caches_(feed.caches.size()) {}

Value GrowingCaches::past(size_t cache, DType dtype) {
  const Value own = slice(feed_.by_sequence(feed_.caches[cache]), 0, 0, ids_.dim(0));
  caches_[cache].past = cast(slice(own, 2, 0, total() - ids_.dim(1)), dtype);
  return caches_[cache].past;
}

Value GrowingCaches::amend(std::string_view type, std::span<const Value> operands, Value result) {
  if (type == "Concat") note_join(operands, result);
  if (type == "Softmax" && !scores_ && result.rank() == 4 && result.dim(3) == total())
    refuse("its scores are no product of queries with the next layer's past and new keys");
  if (type != "MatMul" || 2 * layer_ == caches_.size()) return result;
  if (scores_ && are_values(operands[1])) return attend_to_layer(operands[0]);
  note_scores(operands[0], operands[1], result);
  return result;
}

void GrowingCaches::note_join(std::span<const Value> parts, Value joined) {
  for (size_t i = 0; parts.size() == 2 && i < caches_.size(); ++i) {
    if (!is_same(parts[0], caches_[i].past) || joined.dim(2) != total()) continue;
    caches_[i].rows = parts[1];
    caches_[i].joined = joined;
  }
}

void GrowingCaches::note_scores(Value q, Value columns, Value product) {
  const Value keys = caches_[2 * layer_].joined;
  if (!has_heads_for(columns, keys) || q.rank() != 4 || q.dim(1) != columns.dim(1)) return;
  const Factored plain_q = factored(q), plain_columns = factored(columns);
  if (is_transposed(plain_columns.x, for_each_head(keys, q.dim(1))))
    scores_ = {product, plain_q.x, plain_q.factor * plain_columns.factor};
}

bool GrowingCaches::are_values(Value x) const {
  const Value values = caches_[2 * layer_ + 1].joined;
  return has_heads_for(x, values) && is_same(x, for_each_head(values, scores_->q.dim(1)));
}

Value GrowingCaches::attend_to_layer(Value weights) {
  const Scores scores = *std::exchange(scores_, std::nullopt);
  const ScoreRule rule = rule_of_(layer_, scores.product, weights);
  const size_t keys = 2 * layer_, values = keys + 1;
  const auto like_q = [&](Value x) { return cast(x, scores.q.dtype()); };
  const NewTokens tokens =
      before_turning({scores.q, like_q(caches_[keys].rows), like_q(caches_[values].rows),
                      feed_.slots, feed_.position});
  const bool in_one_row = ids_.shape() != feed_.ids.shape();
  KeyValueCache cache{feed_.caches[keys], feed_.caches[values]};
  const Value y = append_and_attend(in_one_row ? parted(tokens) : tokens, cache,
                                    scores.scale * rule.scale, rule.window);
  caches_[keys].present = cache.keys;
  caches_[values].present = cache.values;
  ++layer_;
  return in_one_row ? reshape(move_axis(y, 0, 1), {1, y.dim(1), -1, y.dim(3)}) : y;
}

std::vector<Value> GrowingCaches::presents() const {
  if (2 * layer_ < caches_.size()) {
    refuse(
        "layer {} attends to its cache neither by GroupQueryAttention nor by Concat, MatMul, "
        "Softmax and MatMul",
        layer_);
  }
  std::vector<Value> presents;
  presents.reserve(caches_.size());
  for (const Cache& cache : caches_) presents.push_back(cache.present);
  return presents;
}

}  // namespace rabbet::decoder
