// What a walk over a graph's nodes tells the builder: a value is live from the node that writes it
// until the last node that reads it.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// While it lives, `Builder::live` gives the values of the walks around this one, and then its own.
class Liveness {
 public:
  // Adds to `values` whatever the walk holds besides, and what it has in those slots.
  using Collect = std::function<void(const Dims& slots, std::vector<Value>& values)>;

  Liveness(Builder& builder, Collect collect);
  Liveness(const Liveness&) = delete;
  Liveness& operator=(const Liveness&) = delete;
  ~Liveness();

  // `slot` is the walk's own number for a value, and `last_read` the position of a node.
  void wrote(int64_t slot, int64_t last_read) { written_.push_back({slot, last_read}); }
  // The node that the walk is at.
  void move_to(int64_t position) { position_ = position; }

 private:
  struct Written {
    int64_t slot, last_read;
  };

  std::vector<Value> live();

  Builder& builder_;
  Collect collect_;
  std::function<std::vector<Value>()> outer_;
  std::vector<Written> written_;  // Less those that `live` has found dead.
  int64_t position_ = 0;
};

}  // namespace rabbet
