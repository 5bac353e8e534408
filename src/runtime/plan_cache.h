#pragma once

#include <map>

#include "base/fork_mutex.h"
#include "runtime/segment.h"

namespace rabbet {

// The segments of one model, shared by its contexts. Their keys make them a tree.
class PlanCache {
 public:
  std::shared_ptr<const Segment> find(const Key& key);
  // Gives it its id. Older segments go only now, so the weights that they share stay packed.
  void insert(const std::shared_ptr<Segment>& segment);

  void touch(const Segment& segment) const {
    const int64_t now = now_.load(std::memory_order_relaxed);
    // Reading first spares other threads' caches a write on every run.
    if (segment.last_used.load(std::memory_order_relaxed) != now) segment.last_used = now;
  }

 private:
  using Holders = std::unordered_map<const Weight*, int>;
  struct Entry {
    std::shared_ptr<const Segment> segment;
    int64_t bytes;
    std::vector<Holders::value_type*> weights;  // Each with the number of entries that hold it.
  };
  void trim();

  ForkMutex mutex_;
  std::map<Key, Entry> entries_;
  Holders holders_;
  int64_t next_id_ = 1;
  std::atomic<int64_t> now_ = 0;  // Counts the lowerings that have reached their end.
};

}  // namespace rabbet
