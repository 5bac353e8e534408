// The memory of the tensors that segments hand on. It stays from run to run, and within a run
// serves again once the stretches that read a tensor have ended.
#pragma once

#include <deque>

#include "runtime/tensor_store.h"

namespace rabbet {

class SlotStores {
 public:
  using Id = int32_t;
  static constexpr Id kNone = -1;

  void start_run() {
    busy_.clear();
    idle_.clear();
    stretch_ = used_ = 0;
  }

  // One that is in use until this stretch ends.
  Id take() {
    if (idle_.empty()) idle_.push_back(used_++);
    if (used_ > std::ssize(entries_)) entries_.resize(used_);
    busy_.push_back(idle_.back());
    idle_.pop_back();
    entries_[busy_.back()].last_stretch = stretch_;
    return busy_.back();
  }
  TensorStore& operator[](Id id) { return entries_[id].store; }
  void keep(Id id, int32_t more_stretches) {
    if (id == kNone) return;
    entries_[id].last_stretch = std::max(entries_[id].last_stretch, stretch_ + more_stretches);
  }

  void end_stretch() {
    std::erase_if(busy_, [&](Id id) {
      if (entries_[id].last_stretch > stretch_) return false;
      idle_.push_back(id);
      return true;
    });
    ++stretch_;
  }

  // Frees those that are not in use.
  void shed() {
    for (const Id id : idle_) entries_[id].store = {};
    for (Id id = used_; id < std::ssize(entries_); ++id) entries_[id].store = {};
  }

 private:
  struct Entry {
    TensorStore store;
    int32_t last_stretch = 0;
  };
  std::deque<Entry> entries_;
  std::vector<Id> busy_, idle_;  // Together, the first `used_`.
  Id used_ = 0;
  int32_t stretch_ = 0;
};

}  // namespace rabbet
