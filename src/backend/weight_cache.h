#pragma once

#include <unordered_map>

#include "backend/backend.h"
#include "base/fork_mutex.h"
#include "base/poll.h"

namespace rabbet {

// Packed or uploaded constants. One lives while any plan holds it. Each backend has its own `Key`,
// which says what a weight is made from and how it is laid out. Safe from many threads: one waits
// only for the very weight that it wants.
template <class Key>
class WeightCache {
 public:
  bool holds(const Key& key) { return find(key) != nullptr; }

  // A T that takes so many bytes. If it is new, `fill` is given its shared_ptr, and others get it
  // once that has returned.
  template <class T, class Fill>
  std::shared_ptr<const T> get(const Key& key, int64_t bytes, const Fill& fill) {
    if (auto held = find(key)) return std::static_pointer_cast<const T>(std::move(held));
    const std::shared_ptr<ForkMutex> making = making_of(key);
    const auto turn = lock_watched(*making);
    if (auto held = find(key)) return std::static_pointer_cast<const T>(std::move(held));
    const auto made = std::make_shared<T>();
    made->bytes = bytes;
    made->charge = charge(bytes, Budget::Use::weight);
    fill(made);
    const std::lock_guard lock(mutex_);
    entries_[key].weight = made;
    return made;
  }

 private:
  // Dead entries go each time that the table has doubled.
  static constexpr size_t kFirstSweep = 64;

  struct Hash {
    size_t operator()(const Key& key) const {
      if constexpr (std::is_integral_v<Key>)
        return key;
      else
        return key.hash();
    }
  };
  struct Entry {
    std::weak_ptr<const Weight> weight;
    // Held while the weight is made. The child of a fork finds it free, and starts again.
    std::weak_ptr<ForkMutex> making;
  };

  std::shared_ptr<const Weight> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() ? found->second.weight.lock() : nullptr;
  }

  std::shared_ptr<ForkMutex> making_of(const Key& key) {
    // Making or destroying one takes a lock, which `mutex_`'s holder must not.
    auto fresh = std::make_shared<ForkMutex>(ForkMutex::Fork::passes);
    const std::lock_guard lock(mutex_);
    std::weak_ptr<ForkMutex>& making = entries_[key].making;
    if (auto present = making.lock()) return present;
    making = fresh;
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) {
        return entry.second.weight.expired() && entry.second.making.expired();
      });
      sweep_at_ = 2 * entries_.size() + kFirstSweep;
    }
    return fresh;
  }

  ForkMutex mutex_;
  std::unordered_map<Key, Entry, Hash> entries_;
  size_t sweep_at_ = kFirstSweep;
};

}  // namespace rabbet
