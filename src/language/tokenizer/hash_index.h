#pragma once

#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "base/shape.h"

namespace rabbet::tokenizing {

inline constexpr int32_t kNone = -1;

// Finds positions in a list that holds the keys, and so takes only four bytes a slot.
class HashIndex {
 public:
  explicit HashIndex(size_t most_keys = 0) : slots_(std::bit_ceil(most_keys * 3 / 2 + 1), kNone) {}

  // The position that `has_key`, or kNone.
  template <class HasKey>
  int32_t find(uint64_t hash, const HasKey& has_key) const {
    return slots_[probe(hash, has_key)];
  }
  // The same, to be written.
  template <class HasKey>
  int32_t& slot(uint64_t hash, const HasKey& has_key) {
    return slots_[probe(hash, has_key)];
  }

 private:
  template <class HasKey>
  size_t probe(uint64_t hash, const HasKey& has_key) const {
    for (uint64_t turn = mix(seed_, hash);; ++turn) {
      const size_t at = turn & (slots_.size() - 1);
      if (slots_[at] == kNone || has_key(slots_[at])) return at;
    }
  }

  std::vector<int32_t> slots_;
  uint64_t seed_ = std::random_device()();  // So that no file can aim its keys at one slot.
};

}  // namespace rabbet::tokenizing
