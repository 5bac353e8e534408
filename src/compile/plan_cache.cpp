#include "compile/plan_cache.h"

#include <algorithm>

namespace rabbet {
namespace {

// However large a model is, the plans for this many shapes stay. Older ones share the budget.
constexpr int64_t kAlwaysKept = 4;
constexpr int64_t kBudgetBytes = int64_t{6} << 20;

// The heap that each takes beside what is counted exactly: its nodes, kernels and names.
constexpr size_t kSegmentBytes = 2048, kStageBytes = 2048, kValueBytes = 256;

// Roughly what its plans take, weights apart.
int64_t estimated_bytes(const Segment& segment) {
  size_t bytes = kSegmentBytes + segment.key.size() * 2 * sizeof(int64_t);
  for (const Piece& piece : segment.pieces) {
    bytes += kValueBytes * piece.plan->places.size();
    for (const Step& step : piece.plan->steps) {
      bytes += (sizeof(Stage) + kStageBytes) * step.stages.size();
      for (const auto& slab : step.slabs) bytes += sizeof(Band) * slab.capacity();
    }
  }
  return static_cast<int64_t>(bytes);
}

std::vector<const Weight*> weights_of(const Segment& segment) {
  std::vector<const Weight*> weights;
  for (const Piece& piece : segment.pieces) {
    for (const auto& weight : piece.executable->describe().weights) weights.push_back(weight.get());
  }
  std::sort(weights.begin(), weights.end());
  weights.erase(std::unique(weights.begin(), weights.end()), weights.end());
  return weights;
}

}  // namespace

std::shared_ptr<const Segment> PlanCache::find(const SegmentKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.segment;
}

void PlanCache::insert(const std::shared_ptr<Segment>& segment) {
  const std::vector<const Weight*> weights = weights_of(*segment);
  Cached entry{segment, estimated_bytes(*segment)};
  entry.weights.reserve(weights.size());
  const std::lock_guard lock(mutex_);
  segment->id = next_id_++;
  touch(*segment);
  // All that may fail comes before anything is counted.
  for (const Weight* weight : weights)
    entry.weights.push_back(&*holders_.try_emplace(weight).first);
  if (const auto [at, fresh] = entries_.emplace(segment->key, std::move(entry)); fresh) {
    for (auto* held : at->second.weights) ++held->second;
    plan_bytes_ += at->second.bytes;
  }
  if (segment->end != Segment::End::results) return;
  ++now_;
  trim();
}

void PlanCache::trim() {
  struct Old {
    int64_t last_used, bytes;
    decltype(entries_)::iterator entry;
  };
  std::vector<Old> old;
  int64_t total = 0;
  for (auto at = entries_.begin(); at != entries_.end(); ++at) {
    Old each{at->second.segment->last_used, at->second.bytes, at};
    if (each.last_used + kAlwaysKept >= now_) continue;
    // Such as position embeddings that were cut to one length.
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

bool PlanCache::drop_oldest(int64_t time) {
  const std::lock_guard lock(mutex_);
  const auto last_used = [](const auto& entry) { return entry.second.segment->last_used.load(); };
  const auto oldest = std::ranges::min_element(entries_, {}, last_used);
  if (oldest == entries_.end() || last_used(*oldest) >= time) return false;
  erase(oldest);
  return true;
}

void PlanCache::erase(std::map<SegmentKey, Cached>::iterator entry) {
  for (auto* held : entry->second.weights) {
    const Weight* weight = held->first;
    if (--held->second == 0) holders_.erase(weight);
  }
  plan_bytes_ -= entry->second.bytes;
  entries_.erase(entry);
}

}  // namespace rabbet
