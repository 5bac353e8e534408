// The segments of one model, shared by its contexts. Their keys make them a tree, and so do their
// outlines.
#pragma once

#include <list>
#include <map>

#include "base/fork_mutex.h"
#include "compile/segment.h"

namespace rabbet {

// First the id of the segment before, or for a first one minus that of its function. Then the
// numbers that have been observed since.
using SegmentKey = std::vector<int64_t>;

// What a segment follows.
struct Lineage {
  int64_t function;
  bool is_stretch;
  int64_t parent;  // As a key's first number, but of the outline.
};

class PlanCache {
 public:
  struct Found {
    std::shared_ptr<const Segment> segment;
    // If not, only its outline fits, and the valuation has been brought up to that.
    bool exact = false;
  };
  Found find(const SegmentKey& key, const Lineage& lineage, Valuation& valuation);

  // Both give it its id. One that was lowered stays as long as its outline, and holds the weights
  // for it.
  void insert_lowered(const SegmentKey& key, const Lineage& lineage,
                      const std::shared_ptr<Segment>& segment, Outline& outline);
  // Most shapes never come again, so any other is only on trial, unless it has been here before or
  // is `wanted`.
  void insert(const SegmentKey& key, const std::shared_ptr<Segment>& segment,
              const Lineage& lineage, bool wanted);
  // Lets its outline hold the weights that are new: forms for the kernels of other sizes.
  void keep_weights(const Segment& segment, const Lineage& lineage);
  // Ends some trials that have lasted long enough. The next segment then reuses their memory while
  // that is in the cache.
  void end_trials();
  // After a run that has added segments. Older ones go only now, so shared weights stay packed.
  void trim();

  void touch(const Segment& segment) const {
    const int64_t now = now_.load(std::memory_order_relaxed);
    // Reading first spares other threads' caches a write on every run.
    if (segment.last_used.load(std::memory_order_relaxed) != now)
      segment.last_used = segment.outline->last_used = now;
  }
  // A time that is later than all uses so far.
  int64_t tick() { return ++now_; }
  // Drops the segment that has gone unused the longest. False if all were used from `time` on.
  bool drop_oldest(int64_t time);
  // Roughly what the segments take, weights apart.
  int64_t plan_bytes() const { return trial_bytes_ + keyed_bytes_ + lowered_bytes_; }

  // Kept by the ledgers: the weights that are alive, and the runs that are in progress.
  const Meter weight_bytes = std::make_shared<std::atomic<int64_t>>(0);
  std::atomic<int> runs = 0;

 private:
  struct Keyed {
    bool on_trial;
    SegmentKey key;
    std::shared_ptr<const Segment> segment;
    int64_t bytes, queued;
  };
  struct KeyHash {
    size_t operator()(const SegmentKey& key) const { return mix(0, key); }
  };
  using Holders = std::unordered_map<const Weight*, int>;
  struct Lowered {
    std::shared_ptr<const Segment> segment;
    int64_t function, bytes;
    bool is_settled;                            // Only a memory limit drops it.
    std::vector<Holders::value_type*> weights;  // Each with the number of entries that hold it.
    std::vector<std::shared_ptr<const Weight>> other_forms;
    int64_t room = 0;  // For those, which may take as much again.
  };
  using Outlines = std::multimap<int64_t, Lowered>;  // By parent.

  void add_key(const SegmentKey& key, std::shared_ptr<const Segment> segment, int64_t bytes,
               bool on_trial = false);
  void trim_keyed();
  void trim_lowered();
  void erase(std::list<Keyed>::iterator entry);
  void erase(Outlines::iterator entry);

  ForkMutex mutex_;
  std::list<Keyed> trials_, queue_;  // The oldest first.
  std::vector<int64_t> tried_;  // Ids, each at a place that it gives, until another takes that.
  std::unordered_map<SegmentKey, std::list<Keyed>::iterator, KeyHash> by_key_;
  Outlines outlines_;
  Holders holders_;
  std::unordered_map<int64_t, int> settled_;  // For each function, so many outlines are.
  int64_t next_id_ = 1;
  bool has_new_outlines_ = false;
  std::atomic<int64_t> trial_bytes_ = 0, keyed_bytes_ = 0, lowered_bytes_ = 0;
  // Counts the ticks and the trims.
  std::atomic<int64_t> now_ = 0;
};

}  // namespace rabbet
