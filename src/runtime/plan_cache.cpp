#include "runtime/plan_cache.h"

#include <algorithm>

namespace rabbet {
namespace {

constexpr int64_t kBudgetBytes = int64_t{8} << 20;
// However large a model is, the plans for this many shapes stay.
constexpr int64_t kAlwaysKept = 8;

// Roughly what its plans take, weights apart.
int64_t estimated_bytes(const Segment& segment) {
  size_t bytes = 1024 + segment.key.size() * 2 * sizeof(int64_t);
  for (const Piece& piece : segment.pieces) {
    bytes += 256 * piece.plan->places.size() + 1024 * piece.plan->steps.size();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

std::shared_ptr<const Segment> PlanCache::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = segments_.find(key);
  return found == segments_.end() ? nullptr : found->second;
}

void PlanCache::insert(const std::shared_ptr<Segment>& segment) {
  const std::lock_guard lock(mutex_);
  segment->id = next_id_++;
  touch(*segment);
  if (segments_.emplace(segment->key, segment).second) bytes_ += estimated_bytes(*segment);
  if (segment->end != Segment::End::results) return;
  ++now_;
  while (bytes_ > kBudgetBytes) {
    const auto oldest = std::min_element(
        segments_.begin(), segments_.end(),
        [](const auto& a, const auto& b) { return a.second->last_used < b.second->last_used; });
    if (oldest->second->last_used + kAlwaysKept >= now_) break;
    bytes_ -= estimated_bytes(*oldest->second);
    segments_.erase(oldest);
  }
}

}  // namespace rabbet
