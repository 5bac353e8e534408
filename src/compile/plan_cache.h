#pragma once

#include <map>

#include "base/fork_mutex.h"
#include "compile/segment.h"

namespace rabbet {

// The segments of one model, shared by its contexts. Their keys make them a tree.
class PlanCache {
 public:
  std::shared_ptr<const Segment> find(const SegmentKey& key);
  // Gives it its id. Older segments go only now, so the weights that they share stay packed.
  void insert(const std::shared_ptr<Segment>& segment);

  void touch(const Segment& segment) const {
    const int64_t now = now_.load(std::memory_order_relaxed);
    // Reading first spares other threads' caches a write on every run.
    if (segment.last_used.load(std::memory_order_relaxed) != now) segment.last_used = now;
  }

  // A time that is later than all uses so far.
  int64_t tick() { return ++now_; }
  // Drops the segment that has gone unused the longest. False if all were used from `time` on.
  bool drop_oldest(int64_t time);
  // Roughly what the segments take, weights apart.
  int64_t plan_bytes() const { return plan_bytes_; }

  // Kept by the ledgers: the weights that are alive, and the runs that are in progress.
  const Meter weight_bytes = std::make_shared<std::atomic<int64_t>>(0);
  std::atomic<int> runs = 0;

 private:
  using Holders = std::unordered_map<const Weight*, int>;
  struct Cached {
    std::shared_ptr<const Segment> segment;
    int64_t bytes;
    std::vector<Holders::value_type*> weights;  // Each with the number of entries that hold it.
  };
  void trim();
  void erase(std::map<SegmentKey, Cached>::iterator entry);

  ForkMutex mutex_;
  std::map<SegmentKey, Cached> entries_;
  Holders holders_;
  int64_t next_id_ = 1;
  std::atomic<int64_t> plan_bytes_ = 0;
  // Counts the ticks, and the lowerings that have reached their end.
  std::atomic<int64_t> now_ = 0;
};

}  // namespace rabbet
