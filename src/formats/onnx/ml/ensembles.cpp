// Ensembles of decision trees.
#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "formats/onnx/ml/scores.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/forest.h"

namespace rabbet::onnx {
namespace {

// In the order of TreeEnsemble's codes, as Forest::Test is.
constexpr std::string_view kTestNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                           "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
constexpr int64_t kMemberTest = std::size(kTestNames);

enum class Aggregate : uint8_t { average, sum, min, max };

// Lists that go together, and so have one length.
class Columns {
 public:
  Columns(const NodeAttributes& node, StringTable& strings, const std::string& first)
      : size(std::ssize(node.integers(first))), node_(node), strings_(strings) {
    if (size >= INT32_MAX / 4) refuse("'{}' has too many entries", first);
  }

  const Dims& integers(const std::string& name) const {
    expect_size(std::ssize(node_.integers(name)), size, name);
    return node_.integers(name);
  }
  Tensor numbers(const std::string& name) const {
    const Tensor list = node_.list({name, name + "_as_tensor"}, strings_);
    expect_size(std::max<int64_t>(list.size(), 0), size, name);
    return list ? list : Tensor(DType::f32, {0});
  }
  Dims missing_passes() const {
    const std::string name = "nodes_missing_value_tracks_true";
    return node_.integers(name).empty() ? Dims(size) : integers(name);
  }

  const int64_t size;

 private:
  const NodeAttributes& node_;
  StringTable& strings_;
};

// The nodes of all trees in one list, by the numbers of their tree and their own.
class NodeNumbers {
 public:
  // False if it is there already.
  bool add(int64_t tree, int64_t id, int32_t node) {
    return nodes_.emplace(key(tree, id), node).second;
  }
  int32_t find(int64_t tree, int64_t id) const {
    const auto found = nodes_.find(key(tree, id));
    if (found == nodes_.end()) fail("tree {} has no node {}", tree, id);
    return static_cast<int32_t>(found->second);
  }

 private:
  static int64_t key(int64_t tree, int64_t id) {
    if (std::min(tree, id) < 0 || std::max(tree, id) > INT32_MAX)
      fail("tree {} cannot have a node {}", tree, id);
    return tree << 32 | id;
  }

  std::unordered_map<int64_t, int64_t> nodes_;
};

// Of the classifier and the regressor, whose votes have names that start with `prefix`. A tree's
// first node is its root.
Forest read_listed_nodes(const NodeAttributes& node, StringTable& strings,
                         const std::string& prefix) {
  const Columns nodes(node, strings, "nodes_nodeids"), votes(node, strings, prefix + "ids");
  const Dims &trees = nodes.integers("nodes_treeids"), &ids = nodes.integers("nodes_nodeids");
  const std::vector<std::string>& modes = node.strings("nodes_modes");
  expect_size(std::ssize(modes), nodes.size, "nodes_modes");
  Forest forest;
  NodeNumbers numbers, roots;
  Pace pace;
  int32_t branches = 0;
  for (int64_t i = 0; i < nodes.size; ++i, pace()) {
    const int32_t number = modes[i] == "LEAF" ? ~static_cast<int32_t>(forest.leaves++) : branches++;
    if (!numbers.add(trees[i], ids[i], number)) fail("tree {} has two nodes {}", trees[i], ids[i]);
    if ((i == 0 || trees[i] != trees[i - 1]) && roots.add(trees[i], 0, number))
      forest.roots.push_back(number);
  }

  const Dims &features = nodes.integers("nodes_featureids"), missing = nodes.missing_passes();
  const Dims &passed = nodes.integers("nodes_truenodeids"),
             &failed = nodes.integers("nodes_falsenodeids");
  const Tensor thresholds = nodes.numbers("nodes_values");
  forest.branches.reserve(branches);
  for (int64_t i = 0; i < nodes.size; ++i, pace()) {
    if (modes[i] == "LEAF") continue;
    const auto test = std::ranges::find(kTestNames, modes[i]) - kTestNames;
    if (test == kMemberTest) refuse("the mode '{}' is not supported", modes[i]);
    forest.branches.push_back({real(element(thresholds, i), thresholds.dtype()), features[i],
                               numbers.find(trees[i], passed[i]), numbers.find(trees[i], failed[i]),
                               static_cast<Forest::Test>(test), missing[i] != 0});
  }

  const Dims &voting_trees = votes.integers(prefix + "treeids"),
             &voters = votes.integers(prefix + "nodeids");
  const Dims& targets = votes.integers(prefix + "ids");
  const Tensor weights = votes.numbers(prefix + "weights");
  forest.weights = working_type(weights.dtype());
  forest.votes.reserve(votes.size);
  for (int64_t i = 0; i < votes.size; ++i, pace()) {
    // Old exporters give branches weights too.
    if (const int32_t voter = numbers.find(voting_trees[i], voters[i]); voter < 0)
      forest.votes.push_back({~voter, targets[i], real(element(weights, i), weights.dtype())});
  }
  return forest;
}

// A binary search that goes on as `branch` does, for `members` in ascending order.
Forest::Branch search_members(Forest& forest, Forest::Branch branch,
                              std::span<const double> members) {
  const auto part = [&](std::span<const double> some) {
    const Forest::Branch inner = search_members(forest, branch, some);
    forest.branches.push_back(inner);
    return static_cast<int32_t>(forest.branches.size() - 1);
  };
  const size_t half = members.size() / 2;
  if (half == 0) {
    branch.threshold = members.empty() ? NAN : members[0];
    return branch;
  }
  return {members[half], branch.feature, part(members.first(half)), part(members.subspan(half)),
          Forest::Test::less};
}

// Of TreeEnsemble, which has its leaves apart from its branches.
Forest read_branches_and_leaves(const NodeAttributes& node, StringTable& strings) {
  const Columns nodes(node, strings, "nodes_featureids"), leaves(node, strings, "leaf_targetids");
  const Dims &features = nodes.integers("nodes_featureids"), missing = nodes.missing_passes();
  const Dims modes = to_integers(nodes.numbers("nodes_modes"));
  const std::vector<double> thresholds = to_reals(nodes.numbers("nodes_splits"));
  const auto child = [&](int64_t number, bool is_leaf) {
    if (number < 0 || number >= (is_leaf ? leaves : nodes).size)
      fail("there is no {} {}", is_leaf ? "leaf" : "node", number);
    return static_cast<int32_t>(is_leaf ? ~number : number);
  };
  const Dims &passed = nodes.integers("nodes_truenodeids"),
             &passed_leaves = nodes.integers("nodes_trueleafs");
  const Dims &failed = nodes.integers("nodes_falsenodeids"),
             &failed_leaves = nodes.integers("nodes_falseleafs");
  // The sets of all nodes in turn, each ended by a NaN.
  const Tensor sets = node.list({"membership_values"}, strings);
  std::vector<double> members = sets ? to_reals(sets) : std::vector<double>();
  auto set = members.begin();
  Forest forest{.branches = std::vector<Forest::Branch>(nodes.size), .leaves = leaves.size};
  for (int64_t i = 0; i < nodes.size; ++i) {
    if (modes[i] < 0 || modes[i] > kMemberTest) refuse("the mode {} is not supported", modes[i]);
    const Forest::Test test =
        modes[i] == kMemberTest ? Forest::Test::equal : static_cast<Forest::Test>(modes[i]);
    Forest::Branch branch{thresholds[i],
                          features[i],
                          child(passed[i], passed_leaves[i] != 0),
                          child(failed[i], failed_leaves[i] != 0),
                          test,
                          missing[i] != 0};
    if (modes[i] == kMemberTest) {
      if (set == members.end()) fail("'membership_values' has no set for node {}", i);
      const auto end = std::find_if(set, members.end(), [](double x) { return std::isnan(x); });
      std::ranges::sort(set, end);
      branch = search_members(forest, branch, {set, end});
      set = end + (end != members.end());
    }
    forest.branches[i] = branch;
  }
  for (const int64_t root : node.integers("tree_roots")) forest.roots.push_back(child(root, false));
  const Tensor weights = leaves.numbers("leaf_weights");
  const Dims& targets = leaves.integers("leaf_targetids");
  forest.weights = working_type(weights.dtype());
  for (int64_t i = 0; i < leaves.size; ++i)
    forest.votes.push_back({i, targets[i], real(element(weights, i), weights.dtype())});
  return forest;
}

class Ensemble {
 public:
  Ensemble(Forest forest, int64_t targets, Aggregate aggregate, Constant base)
      : divisor_(aggregate == Aggregate::average ? std::ssize(forest.roots) : 1),
        base_(std::move(base)) {
    forest.targets = positive(targets, "n_targets");
    if (aggregate == Aggregate::min) forest.kind = Scatter::Kind::min;
    if (aggregate == Aggregate::max) forest.kind = Scatter::Kind::max;
    if (base_ && base_.type().size() != 1) expect_size(base_.type().size(), targets, "base_values");
    tables_ = std::make_shared<const ForestTables>(forest);
  }

  Value operator()(Value x) const {
    Value totals = tables_->totals(as_rows(x));
    if (divisor_ > 1) totals = totals / Extent(divisor_);
    return base_ ? totals + cast(x.builder().constant(base_), totals.dtype()) : totals;
  }

 private:
  std::shared_ptr<const ForestTables> tables_;
  int64_t divisor_;
  Constant base_;
};

Constant base_values(const NodeAttributes& node, StringTable& strings) {
  return constant_list(node, {"base_values", "base_values_as_tensor"}, strings);
}

PreparedLowering tree_regressor(const NodeAttributes& node, StringTable& strings) {
  using enum Aggregate;
  const auto aggregate = node.choice<Aggregate>(
      "aggregate_function", {{"SUM", sum}, {"AVERAGE", average}, {"MIN", min}, {"MAX", max}});
  const Ensemble ensemble(read_listed_nodes(node, strings, "target_"), node.integer("n_targets"),
                          aggregate, base_values(node, strings));
  return [ensemble, transform = post_transform_of(node)](const Call& call) {
    return cast(transformed(ensemble(call[0]), transform), DType::f32);
  };
}

// For two classes, exporters give only the second one's score, but as votes for the first. It is a
// probability unless a weight is negative, or the logistic function is still to make it one.
PreparedLowering tree_classifier(const NodeAttributes& node, StringTable& strings) {
  const Constant labels = class_labels(node, strings), base = base_values(node, strings);
  Forest forest = read_listed_nodes(node, strings, "class_");
  const bool has_one_score =
      labels.type().size() == 2 && (!base || base.type().size() == 1) &&
      std::ranges::all_of(forest.votes, [](const Forest::Vote& vote) { return vote.target == 0; });
  const PostTransform transform = post_transform_of(node);
  const bool is_probability =
      transform != PostTransform::logistic &&
      std::ranges::none_of(forest.votes, [](const Forest::Vote& vote) { return vote.weight < 0; });
  const Ensemble ensemble(std::move(forest), has_one_score ? 1 : labels.type().size(),
                          Aggregate::sum, base);
  return [=](const Call& call) -> Results {
    const Value scores = ensemble(call[0]);
    if (!has_one_score)
      return {best_label(labels, scores), cast(transformed(scores, transform), DType::f32)};
    return {either_label(labels, scores > (is_probability ? 0.5 : 0)),
            cast(for_both_classes(scores, transform, is_probability), DType::f32)};
  };
}

template <class Code>
Code code_of(const NodeAttributes& node, std::string_view name, Code fallback, Code last) {
  const int64_t code = node.integer(name, static_cast<int64_t>(fallback));
  if (code < 0 || code > static_cast<int64_t>(last))
    refuse("attribute '{}' is {}, which has no known meaning", name, code);
  return static_cast<Code>(code);
}

PreparedLowering tree_ensemble(const NodeAttributes& node, StringTable& strings) {
  const Ensemble ensemble(read_branches_and_leaves(node, strings), node.integer("n_targets"),
                          code_of(node, "aggregate_function", Aggregate::sum, Aggregate::max), {});
  return [ensemble, transform = code_of(node, "post_transform", PostTransform::none,
                                        PostTransform::probit)](const Call& call) {
    return cast(transformed(ensemble(call[0]), transform), call[0].dtype());
  };
}

constexpr Operator kEnsemblesTable[] = {
    {"ai.onnx.ml.TreeEnsemble", nullptr, 1,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
     "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
     "nodes_modes "
     "nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots",
     tree_ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", nullptr, 1,
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
     "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
     "nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes "
     "nodes_nodeids "
     "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform",
     tree_classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", nullptr, 1,
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
     "nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes "
     "nodes_nodeids "
     "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform "
     "target_ids "
     "target_nodeids target_treeids target_weights target_weights_as_tensor",
     tree_regressor},
};

}  // namespace

const Operators kEnsembles = kEnsemblesTable;

}  // namespace rabbet::onnx
