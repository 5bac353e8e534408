// Decision trees as a file gives them, and as the tables of a Trees primitive.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// A child or a root is a position in `branches`, or else the complement of a leaf's number.
// Branches may share their children.
struct Forest {
  // Of a feature against the threshold. A NaN passes only `not_equal`, unless `missing_passes`.
  enum class Test : uint8_t { less_equal, less, greater_equal, greater, equal, not_equal };
  struct Branch {
    double threshold;
    int64_t feature;
    int32_t if_passed, if_failed;
    Test test;
    bool missing_passes;
  };
  struct Vote {
    int64_t leaf, target;
    double weight;
  };

  std::vector<Branch> branches;
  std::vector<int32_t> roots;
  std::vector<Vote> votes;
  int64_t leaves = 0, targets = 0;
  DType weights = DType::f32;
  Scatter::Kind kind = Scatter::Kind::add;
};

class ForestTables {
 public:
  // Fails if a tree has a cycle, or a number is out of range.
  explicit ForestTables(const Forest& forest);

  // x[N,F] -> [N,targets], in float64 if x is, or else in float32. A target with no vote gets 0.
  Value totals(Value x) const;

 private:
  Trees op_;
  Dims features_;  // Those that get keys, in ascending order.
  Constant heads_, leaves_;
  // For float32, whose keys are its bits, and for float64, whose keys are ranks among thresholds.
  Constant nodes_by_bits_, nodes_by_rank_, thresholds_;
};

}  // namespace rabbet
