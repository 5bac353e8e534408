#include "compile/plan_cache.h"

#include <algorithm>

namespace rabbet {
namespace {

// However large a model is, the plans for this many shapes stay. Older ones share a budget, and
// older outlines another.
constexpr int64_t kAlwaysKept = 4;
constexpr int64_t kBudgetBytes = int64_t{6} << 20;
// So many outlines of each function are outside that budget: one that is seldom wanted, as for an
// expert that gets one token, would otherwise have its weights packed again and again.
constexpr int kMostSettled = 16;
// So many segments are known again after their trial. A stretch meets so many shapes by chance that
// only a quick return counts.
constexpr size_t kMostTried = 1024, kMostTriedStretches = 64;
// Trials end a little faster than they begin, so the heap hands out what has just been freed.
constexpr size_t kEndedAtOnce = 2;
// The heap that each takes beside what is counted exactly: its nodes, kernels and names.
constexpr size_t kSegmentBytes = 2048, kStageBytes = 2048, kValueBytes = 256;

// Roughly what its plans take, weights apart.
int64_t estimated_bytes(const Segment& segment) {
  size_t bytes = kSegmentBytes;
  for (const Tensor& preset : segment.presets) bytes += preset.bytes();
  for (const Piece& piece : segment.pieces) {
    bytes += kValueBytes * piece.plan->places.size();
    for (const Step& step : piece.plan->steps) {
      bytes += (sizeof(Stage) + kStageBytes) * step.stages.size();
      for (const Slab& slab : step.slabs)
        bytes += sizeof(Band) * (slab.bands.capacity() + slab.onward.capacity());
    }
  }
  return static_cast<int64_t>(bytes);
}

std::vector<const Weight*> weights_of(const Segment& segment) {
  std::vector<const Weight*> weights;
  for (const Piece& piece : segment.pieces) {
    piece.executable->for_each_weight([&](const auto& weight) { weights.push_back(weight.get()); });
  }
  std::sort(weights.begin(), weights.end());
  weights.erase(std::unique(weights.begin(), weights.end()), weights.end());
  return weights;
}

// A segment that is made again has the same, so those after it are still found.
int64_t id_of(const Outline& outline, const SegmentKey& key) {
  return static_cast<int64_t>(mix(mix(0, outline.id), key) >> 1);
}

}  // namespace

PlanCache::Found PlanCache::find(const SegmentKey& key, const Lineage& lineage,
                                 Valuation& valuation) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end())
    return {found->second->segment, true};
  for (auto [at, end] = outlines_.equal_range(lineage.parent); at != end; ++at) {
    const std::shared_ptr<const Segment>& segment = at->second.segment;
    const Formulas& formulas = segment->outline->formulas;
    if (!formulas.evaluate(std::span(key).subspan(1), valuation)) continue;
    if (!formulas.varies) add_key(key, segment, 0);
    return {segment, !formulas.varies};
  }
  return {};
}

void PlanCache::insert_lowered(const SegmentKey& key, const Lineage& lineage,
                               const std::shared_ptr<Segment>& segment, Outline& outline) {
  const std::vector<const Weight*> weights = weights_of(*segment);
  const bool varies = outline.formulas.varies;
  // A draft takes about as much as a plan.
  const size_t code_bytes = outline.formulas.code.size() * (sizeof(Formula) + sizeof(Guard));
  Lowered entry{segment, lineage.function,
                estimated_bytes(*segment) * (varies ? 2 : 1) + static_cast<int64_t>(code_bytes)};
  entry.weights.reserve(weights.size());
  for (const Weight* weight : weights) {
    entry.room += weight->bytes;
    weight->has_outline = true;
  }

  const std::lock_guard lock(mutex_);
  outline.id = next_id_++;
  segment->id = id_of(outline, key);
  touch(*segment);
  // All that may fail comes before anything is counted.
  for (const Weight* weight : weights)
    entry.weights.push_back(&*holders_.try_emplace(weight).first);
  int& settled = settled_[lineage.function];
  entry.is_settled = (varies || lineage.is_stretch) && settled < kMostSettled;
  const Lowered& added = outlines_.emplace(lineage.parent, std::move(entry))->second;
  for (auto* held : added.weights) ++held->second;
  settled += added.is_settled ? 1 : 0;
  lowered_bytes_ += added.bytes;
  add_key(key, segment, 0);
  has_new_outlines_ = true;
}

void PlanCache::insert(const SegmentKey& key, const std::shared_ptr<Segment>& segment,
                       const Lineage& lineage, bool wanted) {
  segment->id = id_of(*segment->outline, key);
  const std::lock_guard lock(mutex_);
  touch(*segment);
  tried_.resize(kMostTried);
  int64_t& tried = tried_[segment->id % (lineage.is_stretch ? kMostTriedStretches : kMostTried)];
  const bool on_trial = std::exchange(tried, segment->id) != segment->id && !wanted;
  // A stretch's stays in its frame until the next run, which is trial enough.
  if (!on_trial || !lineage.is_stretch) add_key(key, segment, estimated_bytes(*segment), on_trial);
}

void PlanCache::keep_weights(const Segment& segment, const Lineage& lineage) {
  std::vector<std::shared_ptr<const Weight>> fresh;
  for (const Piece& piece : segment.pieces) {
    piece.executable->for_each_weight([&](const auto& weight) {
      if (!weight->has_outline && !weight->has_outline.exchange(true)) fresh.push_back(weight);
    });
  }
  if (fresh.empty()) return;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = outlines_.equal_range(lineage.parent); at != end; ++at) {
    Lowered& entry = at->second;
    if (entry.segment->outline != segment.outline) continue;
    for (const auto& weight : fresh) {
      if (weight->bytes > entry.room) continue;
      entry.other_forms.push_back(weight);
      entry.room -= weight->bytes;
    }
  }
}

void PlanCache::trim() {
  const std::lock_guard lock(mutex_);
  ++now_;
  trim_keyed();
  if (std::exchange(has_new_outlines_, false)) trim_lowered();
}

void PlanCache::end_trials() {
  std::list<Keyed> ended;  // Freed without the lock.
  const std::lock_guard lock(mutex_);
  while (ended.size() < kEndedAtOnce && !trials_.empty() &&
         trials_.front().queued + kAlwaysKept <= now_) {
    trial_bytes_ -= trials_.front().bytes;
    by_key_.erase(trials_.front().key);
    ended.splice(ended.end(), trials_, trials_.begin());
  }
}

void PlanCache::add_key(const SegmentKey& key, std::shared_ptr<const Segment> segment,
                        int64_t bytes, bool on_trial) {
  bytes += static_cast<int64_t>(kValueBytes + 2 * key.size() * sizeof(int64_t));
  std::list<Keyed> one;
  one.push_back({on_trial, key, std::move(segment), bytes, now_});
  if (!by_key_.emplace(key, one.begin()).second) return;
  std::list<Keyed>& list = on_trial ? trials_ : queue_;
  list.splice(list.end(), one);
  (on_trial ? trial_bytes_ : keyed_bytes_) += bytes;
}

// One that has been used since it joined the queue joins it again.
void PlanCache::trim_keyed() {
  while (keyed_bytes_ > kBudgetBytes && queue_.front().queued + kAlwaysKept < now_) {
    Keyed& first = queue_.front();
    if (first.segment->last_used > first.queued) {
      first.queued = now_;
      queue_.splice(queue_.end(), queue_, queue_.begin());
    } else {
      erase(queue_.begin());
    }
  }
}

void PlanCache::trim_lowered() {
  struct Old {
    int64_t last_used, bytes;
    Outlines::iterator entry;
  };
  std::vector<Old> old;
  int64_t total = 0;
  for (auto at = outlines_.begin(); at != outlines_.end(); ++at) {
    Old each{at->second.segment->outline->last_used, at->second.bytes, at};
    if (at->second.is_settled || each.last_used + kAlwaysKept >= now_) continue;
    // Such as a table that was folded for one pinned length.
    for (const auto* held : at->second.weights) {
      if (held->second == 1) each.bytes += held->first->bytes;
    }
    total += each.bytes;
    old.push_back(each);
  }
  const auto newer = [](const Old& a, const Old& b) { return a.last_used > b.last_used; };
  std::make_heap(old.begin(), old.end(), newer);
  for (; total > kBudgetBytes; old.pop_back()) {
    std::pop_heap(old.begin(), old.end(), newer);
    total -= old.back().bytes;
    erase(old.back().entry);
  }
}

// An outline is never older than its segments, so it goes after those.
bool PlanCache::drop_oldest(int64_t time) {
  const std::lock_guard lock(mutex_);
  const auto keyed_use = [](const Keyed& entry) { return entry.segment->last_used.load(); };
  const auto lowered_use = [](const Outlines::value_type& entry) {
    return entry.second.segment->outline->last_used.load();
  };
  const bool tries = !trials_.empty() && keyed_use(trials_.front()) < time;
  const auto keyed = tries ? trials_.begin() : std::ranges::min_element(queue_, {}, keyed_use);
  const auto lowered = std::ranges::min_element(outlines_, {}, lowered_use);
  if (lowered != outlines_.end()) time = std::min(time, lowered_use(*lowered) + 1);
  if (tries || (!queue_.empty() && keyed_use(*keyed) < time)) {
    erase(keyed);
  } else if (lowered != outlines_.end() && lowered_use(*lowered) < time) {
    erase(lowered);
  } else {
    return false;
  }
  return true;
}

void PlanCache::erase(std::list<Keyed>::iterator entry) {
  (entry->on_trial ? trial_bytes_ : keyed_bytes_) -= entry->bytes;
  by_key_.erase(entry->key);
  (entry->on_trial ? trials_ : queue_).erase(entry);
}

void PlanCache::erase(Outlines::iterator entry) {
  const Lowered& lowered = entry->second;
  for (auto* held : lowered.weights) {
    const Weight* weight = held->first;
    if (--held->second == 0) holders_.erase(weight);
  }
  for (std::list<Keyed>* list : {&trials_, &queue_}) {
    for (auto at = list->begin(); at != list->end();) {
      if (const auto each = at++; each->segment->outline == lowered.segment->outline) erase(each);
    }
  }
  if (lowered.is_settled) --settled_[lowered.function];
  lowered_bytes_ -= lowered.bytes;
  outlines_.erase(entry);
}

}  // namespace rabbet
