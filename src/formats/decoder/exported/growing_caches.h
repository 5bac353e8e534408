// Optimum's graphs join each past to the new rows, repeat the heads, and multiply twice around a
// softmax. As such a graph is lowered, this puts a CacheStep in the place of each second product.
// The rest is then dead, and is never run.
#pragma once

#include "formats/decoder/exported/replay.h"
#include "formats/decoder/exported/score_rule.h"
#include "formats/decoder/language_source.h"

namespace rabbet::decoder {

class GrowingCaches {
 public:
  using RuleOfLayer = std::function<ScoreRule(size_t layer, Value product, Value weights)>;

  // The graph sees `ids`: the feed's, or all of them in one row.
  GrowingCaches(const Feed& feed, Value ids, RuleOfLayer rule_of);

  // The keys that the graph sees, the new ones among them. It is the capacity if they fit.
  int64_t total() const { return std::max(feed_.caches[0].dim(2), ids_.dim(1)); }
  // What the graph is given for a cache.
  Value past(size_t cache, DType dtype);
  // An onnx::Amender.
  Value amend(std::string_view type, std::span<const Value> operands, Value result);
  // The caches with their new rows. Refuses a graph that did not attend to them all.
  std::vector<Value> presents() const;
  // True if the first layer's new keys are computed from `x`.
  bool keys_depend_on(Value x) const { return depends_on(caches_[0].rows, x); }

 private:
  struct Cache {
    Value past, rows, joined, present;
  };
  // A first product, which waits for its second.
  struct Scores {
    Value product, q;
    double scale;  // Of q and of the keys.
  };

  void note_join(std::span<const Value> parts, Value joined);
  void note_scores(Value q, Value columns, Value product);
  bool are_values(Value x) const;
  Value attend_to_layer(Value weights);

  Feed feed_;
  Value ids_;
  RuleOfLayer rule_of_;
  std::vector<Cache> caches_;
  size_t layer_ = 0;  // The next to attend.
  std::optional<Scores> scores_;
};

}  // namespace rabbet::decoder
