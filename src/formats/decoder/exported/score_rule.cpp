#include "formats/decoder/exported/score_rule.h"

#include "base/error.h"
#include "formats/decoder/exported/replay.h"
#include "ir/evaluate.h"
#include "passes/pattern_matching.h"

namespace rabbet::decoder {
namespace {

// A power of two, which scales exactly, and large enough to show a soft cap.
constexpr double kLargeProduct = 1024;
// The highest bias with which exporters hide a key.
constexpr double kHiddenBias = -1e4;

Expr uncast(Expr x) { return x.is(Opcode::cast) ? x[0] : x; }

// The Maps that lead from `product` to the Softmax that gives `weights`.
std::vector<Link> chain_of_scores(Value product, Value weights) {
  Builder& builder = product.builder();
  const Expr softmax = uncast(unguarded(uncast(Expr(builder.graph(), weights.id()))));
  const auto* op = softmax.as<Softmax>();
  if (op == nullptr || op->log || op->axis != 3)
    refuse("its weights are not a plain softmax over the keys");
  std::vector<Link> chain;
  for (Value x(builder, softmax[0].id()); x.id() != product.id();) {
    const std::optional<size_t> operand = only_varying_operand(x);
    if (!operand || !x.producer()->as<Map>())
      refuse("its scores are more than a scaled and masked product of queries and keys");
    chain.push_back({x, *operand});
    x = operand_of(x, *operand);
  }
  return chain;
}

// `scores` is [3,heads,S,T]: what products of 0, of 1 and of kLargeProduct become.
ScoreRule rule_behind(Value scores) {
  const int64_t queries = scores.dim(2), keys = scores.dim(3), size = scores.size() / 3;
  const std::vector<double> all = need_reals(scores);
  const std::span of_zero(all.data(), size), of_one(all.data() + size, size),
      of_large(all.data() + 2 * size, size);
  int64_t seen = 0;  // By the last query.
  while (seen < keys && of_zero[size - 1 - seen] > kHiddenBias) ++seen;
  const ScoreRule rule{.scale = of_one.back(), .window = seen < keys ? seen : 0};
  for (int64_t i = 0; i < size; ++i) {
    const int64_t distance = keys - queries + i / keys % queries - i % keys;
    const bool visible = distance >= 0 && distance < seen;
    if (visible != (of_zero[i] > kHiddenBias) || seen == 0)
      refuse("its mask is neither causal nor a sliding window");
    if (visible && of_zero[i] != 0) refuse("a bias is added to its scores");
    if (visible &&
        !(rule.scale > 0 && of_one[i] == rule.scale && of_large[i] == rule.scale * kLargeProduct))
      refuse("its scores are capped, or not all scaled alike");
  }
  return rule;
}

}  // namespace

ScoreRule ScoreRuleFinder::find(Value product, Value weights) {
  const Value trials =
      reals(product.builder(), std::array{0.0, 1.0, kLargeProduct}, product.dtype());
  Value scores = replay(chain_of_scores(product, weights), along(trials, 0, 4));
  scores = broadcast_to(scores, {trials.size(), scores.dim(1), product.dim(2), product.dim(3)});
  if (!known_.contains(scores.id())) known_.emplace(scores.id(), rule_behind(scores));
  return known_.at(scores.id());
}

}  // namespace rabbet::decoder
