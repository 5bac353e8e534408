#pragma once

#include <map>

#include "backend/backend.h"

namespace rabbet {

// Packed or uploaded constants. One lives while any plan holds it. Each backend has its own `Key`,
// which says what a weight is made from and how it is laid out.
template <class Key>
class WeightCache {
 public:
  bool holds(const Key& key) { return !entries_[key].expired(); }

  // A T that takes so many bytes. If it is new, `fill` is given its shared_ptr.
  template <class T, class Fill>
  std::shared_ptr<const T> get(const Key& key, int64_t bytes, const Fill& fill) {
    if (auto held = entries_[key].lock()) return std::static_pointer_cast<const T>(held);
    const auto made = std::make_shared<T>();
    made->bytes = bytes;
    made->charge = charge(bytes, Budget::Use::weight);
    fill(made);
    entries_[key] = made;
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * entries_.size() + kFirstSweep;
    }
    return made;
  }

 private:
  // Dead entries go each time that the table has doubled.
  static constexpr size_t kFirstSweep = 64;

  std::map<Key, std::weak_ptr<const Weight>> entries_;
  size_t sweep_at_ = kFirstSweep;
};

}  // namespace rabbet
