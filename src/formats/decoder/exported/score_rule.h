// What a graph does between the product of queries and keys and its softmax. Exporters spell masks
// in too many ways to match, so this tries the graph on numbers.
#pragma once

#include <unordered_map>

#include "ir/value_ops.h"

namespace rabbet::decoder {

// Scores are scaled, and a query sees its own key and those before it.
struct ScoreRule {
  double scale = 1;
  int64_t window = 0;  // If positive, it sees only so many.
};

// For the layers of one graph, whose masks must be constants.
class ScoreRuleFinder {
 public:
  // Both are [1,H,S,T], and the queries stand at the last S keys. Refuses what is no such rule.
  ScoreRule find(Value product, Value weights);

 private:
  std::unordered_map<ValueId, ScoreRule> known_;  // Layers share their masks.
};

}  // namespace rabbet::decoder
