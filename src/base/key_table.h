#pragma once

#include <bit>

#include <cstdint>
#include <utility>
#include <vector>

#include "base/shape.h"

namespace rabbet {

// Finds a position by a key that is already a hash, from `mix`. Unlike std::unordered_map, it takes
// one block.
class KeyTable {
 public:
  static constexpr int32_t kNone = -1;

  // A new key has kNone. The reference holds until the next call.
  int32_t& operator[](uint64_t key) {
    reserve(used_ + 1);
    Entry& entry = find(key);
    used_ += entry.position == kNone;
    entry.key = key;
    return entry.position;
  }

  void reserve(size_t keys) {
    if (2 * keys <= entries_.size()) return;
    for (const Entry& old : std::exchange(entries_, std::vector<Entry>(std::bit_ceil(2 * keys)))) {
      if (old.position != kNone) find(old.key) = old;
    }
  }

 private:
  struct Entry {
    uint64_t key = 0;
    int32_t position = kNone;
  };

  Entry& find(uint64_t key) {
    for (size_t at = key;; ++at) {
      Entry& entry = entries_[at & (entries_.size() - 1)];
      if (entry.position == kNone || entry.key == key) return entry;
    }
  }

  std::vector<Entry> entries_;  // At most half are used.
  size_t used_ = 0;
};

}  // namespace rabbet
