#pragma once

#include "base/shape.h"

namespace rabbet::tune {

// Numbers in sets that can be joined. The least of each stands for it.
class DisjointSets {
 public:
  explicit DisjointSets(int64_t size = 0) : parents_(iota(size)) {}

  int64_t size() const { return std::ssize(parents_); }
  int64_t add() { return parents_.emplace_back(size()); }
  int64_t find(int64_t number) const {
    while (parents_[number] != number) number = parents_[number] = parents_[parents_[number]];
    return number;
  }
  void join(int64_t a, int64_t b) {
    a = find(a);
    b = find(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

 private:
  mutable Dims parents_;
};

}  // namespace rabbet::tune
