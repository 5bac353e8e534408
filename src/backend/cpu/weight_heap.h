#pragma once

#include <functional>

#include "base/memory.h"

namespace rabbet::cpu {

// Memory for the weights that one plan packs, side by side. Faulting in fresh pages one at a time
// would be most of a model's first run, so they are asked for in bulk. Large models get huge
// pages, which speed up their runs by a few percent.
class WeightHeap {
 public:
  // `estimate` gives the bytes to expect. Most plans pack nothing, and never call it.
  explicit WeightHeap(std::function<int64_t()> estimate) : estimate_(std::move(estimate)) {}
  // Gives back the rest of the last huge page.
  ~WeightHeap();
  WeightHeap(const WeightHeap&) = delete;
  WeightHeap& operator=(const WeightHeap&) = delete;

  // Zeros, aligned to kAlignment and about to be written. They outlive the heap.
  std::shared_ptr<std::byte> take(int64_t bytes);
  // True if holding so many bytes twice would show beside all the rest.
  bool is_large_part(int64_t bytes) {
    return bytes > kLeastLargePart && bytes > expected() / kSmallShare;
  }

 private:
  // A large part exceeds both so many bytes and one in so many of all.
  static constexpr int64_t kLeastLargePart = 4 << 20, kSmallShare = 16;

  int64_t expected() { return expected_ < 0 ? expected_ = estimate_() : expected_; }
  void reserve();
  void fetch_huge_pages();

  std::function<int64_t()> estimate_;
  int64_t expected_ = -1;
  std::shared_ptr<std::byte> memory_;
  std::byte *next_ = nullptr, *end_ = nullptr;
  std::byte* unfetched_ = nullptr;  // The next huge page to ask for, or the end.
};

}  // namespace rabbet::cpu
