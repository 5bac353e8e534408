#pragma once

#include <unordered_map>

#include "backend/backend.h"

namespace rabbet {

// Packed or uploaded constants, keyed by origin and layout. One lives while any plan holds it.
class WeightCache {
 public:
  bool holds(uint64_t key) { return !entries_[key].expired(); }

  // A T that takes so many bytes. If it is new, `fill` is given its shared_ptr.
  template <class T, class Fill>
  std::shared_ptr<const T> get(uint64_t key, int64_t bytes, const Fill& fill) {
    if (auto held = entries_[key].lock()) return std::static_pointer_cast<const T>(held);
    const auto made = std::make_shared<T>();
    made->bytes = bytes;
    made->charge = charge(bytes, Budget::Use::weight);
    fill(made);
    entries_[key] = made;
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * entries_.size() + 64;
    }
    return made;
  }

 private:
  std::unordered_map<uint64_t, std::weak_ptr<const Weight>> entries_;
  size_t sweep_at_ = 64;
};

}  // namespace rabbet
