#pragma once

#include <unordered_map>

#include "backend/backend.h"

namespace rabbet {

// Packed or uploaded constants, keyed by origin and layout. One lives while any plan holds it.
class WeightCache {
 public:
  // `make` gives a shared_ptr<T>.
  template <class T, class Make>
  std::shared_ptr<const T> get(uint64_t key, Make make) {
    if (auto held = entries_[key].lock()) return std::static_pointer_cast<const T>(held);
    std::shared_ptr<const T> made = make();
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
