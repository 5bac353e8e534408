#include <algorithm>
#include <cmath>
#include <utility>

#include "passes/catalog.h"
#include "passes/pattern_matching.h"

namespace rabbet {
namespace {

// A sum may be traced through either operand, so the search must end soon.
constexpr int kMostChanges = 4;

// What is done to the scores between their product and the Softmax.
struct ScoreChange {
  enum class Kind : uint8_t { scale, add, keep_if, drop_if } kind;
  Expr scores, operand;
  double number = 0;
};

// The changes from the last to the first, if they lead back to a MatMul.
std::optional<std::vector<ScoreChange>> trace(const Rewriter& rewriter, Expr y,
                                              int depth = kMostChanges) {
  if (!y.is_value() || rewriter.uses(y.id()) != 1) return {};
  if (y.as<MatMul>()) return std::vector<ScoreChange>();
  std::vector<ScoreChange> candidates;
  if (const auto [x, factor] = unscaled(y); x != y) {
    if (factor > 0) candidates.push_back({ScoreChange::Kind::scale, x, {}, factor});
  } else if (y.is(Opcode::add)) {
    candidates = {{ScoreChange::Kind::add, y[0], y[1]}, {ScoreChange::Kind::add, y[1], y[0]}};
  } else if (y.is(Opcode::select) && y.dtype() == DType::f32) {
    if (const auto fill = y[2].number())
      candidates.push_back({ScoreChange::Kind::keep_if, y[1], y[0], *fill});
    if (const auto fill = y[1].number())
      candidates.push_back({ScoreChange::Kind::drop_if, y[2], y[0], *fill});
  }
  for (const ScoreChange& change : candidates) {
    if (depth == 0 || !change.scores.is_value() || change.scores.shape() != y.shape()) continue;
    if (change.kind != ScoreChange::Kind::scale && !change.operand.is_value()) continue;
    auto changes = trace(rewriter, change.scores, depth - 1);
    if (!changes) continue;
    changes->insert(changes->begin(), change);
    return changes;
  }
  return {};
}

// All the changes at once: (choice ? product : 0) * scale + mask.
struct CombinedChanges {
  double scale;
  Value mask, choice;
};

CombinedChanges combine(Rewriter& rewriter, const std::vector<ScoreChange>& changes, double scale) {
  Value mask, choice;
  for (auto change = changes.rbegin(); change != changes.rend(); ++change) {
    if (change->kind == ScoreChange::Kind::scale) {
      scale *= change->number;
      if (mask) mask = mask * change->number;
      continue;
    }
    const Value operand = rewriter[change->operand.id()];
    if (change->kind == ScoreChange::Kind::add) {
      mask = mask ? mask + operand : operand;
    } else {
      const Value kept = change->kind == ScoreChange::Kind::keep_if ? operand : ~operand;
      mask = where(kept, mask ? Term(mask) : Term(0), change->number);
      choice = choice ? choice & kept : kept;
    }
  }
  return {scale, mask, choice};
}

// Keys or values whose groups are each repeated for several heads: a View of them, and its axis
// that counts those.
struct Repeated {
  Expr view;
  size_t axis = 0;

  Extent heads() const { return view.shape()[axis]; }
  // As [B,G,T,D], for a `shape` of [B,H,T,D].
  Value groups(Rewriter& rewriter, Extents shape) const {
    View once = *view.as<View>();
    shape[1] = shape[1] / std::exchange(once.shape[axis], 1);
    return reshape(emit(std::move(once), {rewriter[view[0].id()]}), shape);
  }
};

// For an x whose last two axes are one head's.
std::optional<Repeated> repeated(Expr x) {
  const View* view = x.as<Reshape>() ? x[0].as<View>() : nullptr;
  if (view == nullptr || x.shape().size() < 2) return {};
  const Extent head = x.shape().back() * x.shape().end()[-2];
  for (size_t axis = 0; axis < view->axes.size(); ++axis) {
    if (view->axes[axis] < 0 &&
        always_equal(count(view->shape, axis + 1, view->shape.size()), head))
      return Repeated{x[0], axis};
  }
  return {};
}

// The same for keys that have then become columns, which some exporters do in three axes.
std::optional<Repeated> repeated_columns(Expr k) {
  const Expr columns = k.as<Reshape>() ? k[0] : k;
  const View* view = columns.as<View>();
  if (view == nullptr || view->axes.size() < 2) return {};
  Dims swapped = iota(std::ssize(view->axes));
  std::swap(swapped.back(), swapped.end()[-2]);
  const auto same = [&](int64_t i) {
    return always_equal(view->shape.end()[i], k.shape().end()[i]);
  };
  if (view->axes != swapped || !same(-1) || !same(-2) || !view->permutes(columns[0].shape()))
    return {};
  return repeated(columns[0]);
}

}  // namespace

Value find_attention(Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node);
  if (!node.as<MatMul>() || y.shape().size() > 4 || rewriter.uses(y[0].id()) != 1) return {};
  const Expr weights = unguarded(y[0]), v = y[1];
  const auto* softmax = weights.as<Softmax>();
  const int64_t rank = std::ssize(y.shape());
  if (!softmax || softmax->log || softmax->axis != rank - 1) return {};
  if (count(weights.shape(), 0, rank - 1) != count(y.shape(), 0, rank - 1)) return {};
  const auto changes = trace(rewriter, weights[0]);
  if (!changes) return {};
  const Expr product = changes->empty() ? weights[0] : changes->back().scores;
  const auto [q, q_factor] = unscaled(product[0]);
  const auto [k, k_factor] = unscaled(product[1]);
  const double scale = q_factor * k_factor;
  if (k.is_constant() || v.is_constant() || !(scale > 0) || !std::isfinite(scale)) return {};

  const std::optional keys = repeated_columns(k), values = repeated(v);
  const auto has_all_heads = [&](Expr x) { return x.shape().part(0, 2) == y.shape().part(0, 2); };
  const bool grouped = rank == 4 && keys && values && has_all_heads(k) && has_all_heads(v) &&
                       always_equal(keys->heads(), values->heads()) &&
                       always_divides(keys->heads(), y.shape()[1]);

  ValueIds leaves{q.id(), (grouped ? keys->view[0] : k).id(), (grouped ? values->view[0] : v).id()};
  for (const ScoreChange& change : *changes) {
    if (change.operand) leaves.push_back(change.operand.id());
  }
  rewriter.begin(node, leaves);
  auto heads = [&](Expr x) {
    Extents shape = y.shape();
    std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
    return with_rank(broadcast_to(rewriter[x.id()], shape), 4);
  };
  const Dims swap{0, 1, 3, 2};
  std::vector<Value> operands{
      heads(q),
      grouped ? keys->groups(rewriter, permuted(k.shape(), swap)) : transpose(heads(k), swap),
      grouped ? values->groups(rewriter, v.shape()) : heads(v)};
  const CombinedChanges combined = combine(rewriter, *changes, scale);
  if (combined.mask) operands.push_back(with_rank(combined.mask, 4));
  if (combined.choice) operands.push_back(broadcast_to(combined.choice, operands[3].shape()));
  const Attention op{.scale = combined.scale,
                     .has_mask = bool(combined.mask),
                     .has_choice = bool(combined.choice),
                     .guarded = weights != y[0]};
  const Value result = rewriter.builder().add(op, operands)[0];
  return reshape(result, y.shape());
}

}  // namespace rabbet
