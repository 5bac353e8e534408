#include "ops/forest.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/allowance.h"
#include "base/error.h"
#include "base/radix_sort.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/trees.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/indexing.h"

namespace rabbet {
namespace {

// Keys ascend with the features, from that of minus infinity to that of infinity. The others are
// those of NaN, which lie above all and, since ranges wrap, also below all. One is never given.
constexpr int64_t kHighestKey = 0x7f800000, kLowestKey = ~kHighestKey, kKeys = int64_t{1} << 32;
constexpr int32_t kNoKey = INT32_MAX;

// A TreeNode that is not yet for one type of feature.
struct ForestSlot {
  double threshold;
  int32_t next;  // Of a leaf, its row.
  uint32_t column : 27, is_leaf : 1, missing_passes : 1, test : 3;
};
constexpr int64_t kMostColumns = 1 << 27;
using ForestSlots = std::vector<ForestSlot>;

// The trees level by level. The two children of a branch stand side by side, after every slot that
// holds the branch.
struct ForestLayout {
  ForestLayout(const Forest& forest, const Dims& features)
      : forest(forest), features(features), branches(forest.branches) {
    // `equal` or NaN is no single range of keys, so NaN gets a branch of its own.
    for (size_t i = 0; i < forest.branches.size(); ++i) {
      Forest::Branch branch = branches[i];
      if (branch.test == Forest::Test::not_equal) {
        branches[i] = {branch.threshold, branch.feature,      branch.if_failed,
                       branch.if_passed, Forest::Test::equal, false};
      } else if (branch.test == Forest::Test::equal &&
                 std::exchange(branch.missing_passes, false)) {
        branches[i].threshold = NAN;
        branches[i].if_failed = static_cast<int32_t>(branches.size());
        branches.push_back(branch);
      }
    }
    waiting.resize(branches.size());
    pairs.resize(branches.size());
    for (const int32_t root : forest.roots) add_tree(root);
  }

  void count_parents(int32_t root) {
    for (Dims open{root}; !open.empty();) {
      const int64_t child = open.back();
      open.pop_back();
      if (child >= 0 && waiting[child]++ == 0)
        open.insert(open.end(), {branches[child].if_passed, branches[child].if_failed});
    }
  }

  void add_tree(int32_t root) {
    check_watch();
    count_parents(root);
    const int64_t first = std::ssize(*slots);
    Dims held{root};
    int64_t level = 0;
    for (size_t i = 0, level_end = 1; i < held.size(); ++i) {
      if (i == level_end) {
        level_end = held.size();
        depth = std::max(depth, ++level);
      }
      if (held[i] < 0 || --waiting[held[i]] > 0) continue;
      pairs[held[i]] = first + std::ssize(held);
      held.insert(held.end(), {branches[held[i]].if_passed, branches[held[i]].if_failed});
    }
    spend_folded(std::ssize(held), sizeof(ForestSlot) + sizeof(TreeNode));
    if (first + std::ssize(held) > INT32_MAX)
      refuse("the trees have more than {} nodes", INT32_MAX);
    roots.push_back(first);
    first_rows.push_back(std::ssize(leaves));
    for (const int64_t node : held) slots->push_back(slot_of(node));
  }

  ForestSlot slot_of(int64_t node) {
    if (node < 0) {
      leaves.push_back(~node);
      return {.next = static_cast<int32_t>(leaves.size() - 1), .is_leaf = 1};
    }
    if (waiting[node] != 0) fail("a tree leads back to one of its own branches");
    const Forest::Branch& branch = branches[node];
    const auto column = std::ranges::lower_bound(features, branch.feature) - features.begin();
    return {
        branch.threshold,      static_cast<int32_t>(pairs[node]), static_cast<uint32_t>(column), 0,
        branch.missing_passes, static_cast<uint32_t>(branch.test)};
  }

  const Forest& forest;
  const Dims& features;
  std::vector<Forest::Branch> branches;
  Dims waiting, pairs;  // For each branch: the slots that are still to hold it, and its `next`.

  std::shared_ptr<ForestSlots> slots = std::make_shared<ForestSlots>();
  Dims roots, first_rows;  // For each tree.
  Dims leaves;             // For each row.
  int64_t depth = 0;
};

// The keys of the nearest features that are at most, and at least, a threshold.
struct KeysAround {
  int64_t below, above;
};
using KeyRule = std::function<KeysAround(double threshold)>;

KeysAround bits_around(double threshold) {
  const auto nearest = static_cast<float>(scalar(threshold, DType::f32).real);
  const int64_t key = sort_key(nearest);
  // They differ only for zero, which has two.
  const int64_t first = key - (key <= 0), last = key - (key < 0);
  return {nearest > threshold ? first - 1 : last, nearest < threshold ? last + 1 : first};
}

TreeNode node_of(const ForestSlot& slot, const KeyRule& rule) {
  using enum Forest::Test;
  const auto [below, above] = rule(slot.threshold);
  const auto test = static_cast<Forest::Test>(slot.test);
  int64_t low = test == greater ? below + 1 : above, high = test == less ? above - 1 : below;
  const int64_t first_missing = kHighestKey + 1, last_missing = kLowestKey - 1 + kKeys;
  if (test == less || test == less_equal)
    low = slot.missing_passes ? first_missing - kKeys : kLowestKey;
  if (test == greater || test == greater_equal)
    high = slot.missing_passes ? last_missing : kHighestKey;
  if (std::isnan(slot.threshold) || low > high) {
    low = slot.missing_passes ? first_missing : kNoKey;
    high = slot.missing_passes ? last_missing : kNoKey;
  }
  // Only a leaf spans all.
  if (high - low == TreeNode::kLeaf) {
    low = int64_t{kNoKey} + 1;
    high = low + kKeys - 2;
  }
  return {static_cast<uint32_t>(low), static_cast<uint32_t>(high - low),
          static_cast<int32_t>(slot.column), slot.next};
}

Tensor node_table(const ForestSlots& slots, const KeyRule& rule) {
  Tensor table(DType::i32, {std::ssize(slots), TreeNode::kFields});
  auto* const nodes = static_cast<TreeNode*>(table.data());
  Pace pace;
  for (int32_t i = 0; i < std::ssize(slots); ++i, pace()) {
    const ForestSlot& slot = slots[i];
    nodes[i] = slot.is_leaf ? TreeNode{static_cast<uint32_t>(slot.next), TreeNode::kLeaf, 0, i}
                            : node_of(slot, rule);
  }
  return table;
}

// One for each branch, and then infinity, so that every feature finds one that is no less.
Tensor sorted_thresholds(const ForestSlots& slots) {
  std::vector<double> all{HUGE_VAL};
  for (const ForestSlot& slot : slots) {
    if (!slot.is_leaf) all.push_back(std::isnan(slot.threshold) ? HUGE_VAL : slot.threshold);
  }
  std::ranges::sort(all);
  return from_reals(DType::f64, {std::ssize(all)}, all);
}

// A row of leaves has as few targets as the widest tree needs.
struct LeafTables {
  Tensor heads, leaves;
};

LeafTables leaf_tables(const Forest& forest, const ForestLayout& layout) {
  Dims starts(forest.leaves + 1), order(forest.votes.size());
  for (const Forest::Vote& vote : forest.votes) ++starts[vote.leaf];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t i = std::ssize(order); i-- > 0;) order[--starts[forest.votes[i].leaf]] = i;
  const int64_t trees = std::ssize(layout.roots), rows = std::ssize(layout.leaves);
  const auto for_votes = [&](int64_t tree,
                             const std::function<void(int64_t, const Forest::Vote&)>& visit) {
    for (int64_t row = layout.first_rows[tree];
         row < (tree + 1 < trees ? layout.first_rows[tree + 1] : rows); ++row) {
      const int64_t leaf = layout.leaves[row];
      spend_folded(starts[leaf + 1] - starts[leaf], 1);
      for (int64_t i = starts[leaf]; i < starts[leaf + 1]; ++i) visit(row, forest.votes[order[i]]);
    }
  };

  Dims firsts(trees, forest.targets), heads;
  int64_t width = 1;
  for (int64_t tree = 0; tree < trees; ++tree) {
    int64_t last = 0;
    for_votes(tree, [&](int64_t /*row*/, const Forest::Vote& vote) {
      firsts[tree] = std::min(firsts[tree], vote.target);
      last = std::max(last, vote.target);
    });
    width = std::max(width, last + 1 - firsts[tree]);
  }
  const bool adds = forest.kind == Scatter::Kind::add, least = forest.kind == Scatter::Kind::min;
  spend_folded(checked_mul(rows, width), sizeof(double));
  std::vector<double> weights(rows * width, adds ? 0 : least ? HUGE_VAL : -HUGE_VAL);
  for (int64_t tree = 0; tree < trees; ++tree) {
    const int64_t first = std::min(firsts[tree], forest.targets - width);
    heads.insert(heads.end(), {layout.roots[tree], first});
    for_votes(tree, [&](int64_t row, const Forest::Vote& vote) {
      double& weight = weights[row * width + vote.target - first];
      weight = adds    ? weight + vote.weight
               : least ? std::min(weight, vote.weight)
                       : std::max(weight, vote.weight);
    });
  }
  return {from_integers(DType::i32, {trees, TreeHead::kFields}, heads),
          from_reals(forest.weights, {rows, width}, weights)};
}

void check_forest(const Forest& forest) {
  const auto check = [](int64_t number, int64_t end, std::string_view what) {
    if (number < 0 || number >= end) fail("there is no {} {}", what, number);
  };
  const auto check_node = [&](int32_t node) {
    node < 0 ? check(~node, forest.leaves, "leaf")
             : check(node, std::ssize(forest.branches), "branch");
  };
  if (forest.roots.empty()) fail("it has no trees");
  check(forest.targets - 1, INT32_MAX, "target");
  for (const int32_t root : forest.roots) check_node(root);
  for (const Forest::Branch& branch : forest.branches) {
    check(branch.feature, kMostColumns, "feature");
    check_node(branch.if_passed);
    check_node(branch.if_failed);
  }
  for (const Forest::Vote& vote : forest.votes) {
    check(vote.leaf, forest.leaves, "leaf");
    check(vote.target, forest.targets, "target or class");
  }
}

// A negative number's bits, but for the sign, are flipped.
Value keys_by_bits(Value x) {
  const Value bits = bitcast(x, DType::i32);
  const Value flips = map(Opcode::shift_right, {bits, 31}) & literal(bits, INT32_MAX);
  return minimum(map(Opcode::bit_xor, {bits, flips}), kNoKey - 1);
}

// Odd keys are those of the thresholds themselves.
Value keys_by_rank(Value x, Value thresholds) {
  const Value rank = count_below(thresholds, x, true);
  const Value is_tie = equal(x, gather(thresholds, rank, 0));
  return where(equal(x, x), rank * 2 + cast(is_tie, DType::i32), kNoKey - 1);
}

}  // namespace

ForestTables::ForestTables(const Forest& forest) {
  check_forest(forest);
  for (const Forest::Branch& branch : forest.branches) features_.push_back(branch.feature);
  if (features_.empty()) features_ = {0};
  std::ranges::sort(features_);
  features_ = Dims(features_.begin(), std::unique(features_.begin(), features_.end()));

  // Keys for some features that no tree tests cost less than leaving those out.
  constexpr int64_t kMostSpread = 8;
  if (features_.back() < kMostSpread * std::ssize(features_))
    features_ = iota(features_.back() + 1);

  const ForestLayout layout(forest, features_);
  const auto [heads, leaves] = leaf_tables(forest, layout);
  op_ = {forest.targets, layout.depth, forest.kind};
  heads_ = Constant::of(heads);
  leaves_ = Constant::of(leaves);

  const std::shared_ptr<const ForestSlots> slots = layout.slots;
  layout.slots->shrink_to_fit();
  const Type nodes{DType::i32, {std::ssize(*slots), TreeNode::kFields}};
  nodes_by_bits_ = Constant::decoded(nodes, [slots] { return node_table(*slots, bits_around); });
  nodes_by_rank_ = Constant::decoded(nodes, [slots] {
    const Tensor thresholds = sorted_thresholds(*slots);
    return node_table(*slots, [all = thresholds.as<const double>()](double threshold) {
      const int64_t key = 2 * (std::ranges::lower_bound(all, threshold) - all.begin()) + 1;
      return KeysAround{key, key};
    });
  });
  const int64_t branches = std::ssize(*slots) - std::ssize(layout.leaves);
  thresholds_ = Constant::decoded({DType::f64, {branches + 1}},
                                  [slots] { return sorted_thresholds(*slots); });
}

Value ForestTables::totals(Value x) const {
  Builder& builder = x.builder();
  expect_rank(x, 2, "the input");
  if (x.dim(1) <= features_.back())
    fail("the trees test feature {}, but the input has only {}", features_.back(), x.dim(1));
  const int64_t used = std::ssize(features_);
  x = widened(features_.back() < used ? slice(x, 1, 0, used)
                                      : gather(x, integers(builder, features_, DType::i32), 1));
  const bool is_wide = x.dtype() == DType::f64;
  const Value totals =
      emit(op_, {is_wide ? keys_by_rank(x, builder.constant(thresholds_)) : keys_by_bits(x),
                 builder.constant(is_wide ? nodes_by_rank_ : nodes_by_bits_),
                 builder.constant(heads_), cast(builder.constant(leaves_), x.dtype())});
  if (op_.kind == Scatter::Kind::add) return totals;
  return where(equal(totals, op_.kind == Scatter::Kind::min ? HUGE_VAL : -HUGE_VAL), 0, totals);
}

}  // namespace rabbet
