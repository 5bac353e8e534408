// Counting n-grams, in plain code on the host.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// N-grams as a tree of their words, whose nodes are the places of one hash table.
class GramTree {
 public:
  static constexpr int64_t kRoot = -1, kNone = -2;

  // For grams of so many words in all.
  explicit GramTree(size_t words);
  void add(std::span<const int64_t> gram, int64_t column);

  // Each gives kNone if there is none.
  int64_t child(int64_t node, int64_t word) const;
  int64_t column(int64_t node) const { return nodes_[node].column; }

 private:
  struct Gram {
    int64_t parent = kNone, word = 0, column = kNone;
  };

  // Its own, or else the free one that it would take.
  int64_t place(int64_t parent, int64_t word) const;

  int bits_;
  std::vector<Gram> nodes_;
};

// The words of a gram are evenly spaced, with up to `max_skip` others between each two.
struct GramVocabulary {
  GramTree grams;
  int64_t width = 0, shortest, longest, max_skip;
};

// Integers or strings [...,n] -> float32 [...,width]
Value gram_counts(Value tokens, const std::shared_ptr<const GramVocabulary>& words);

}  // namespace rabbet
