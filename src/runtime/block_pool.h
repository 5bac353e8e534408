// Large blocks for host code, kept from run to run: fresh pages would cost more than filling them.
#pragma once

#include <algorithm>
#include <vector>

#include "base/memory.h"

namespace rabbet {

class BlockPool {
 public:
  // It is free again once nothing else holds it.
  std::shared_ptr<std::byte> take(int64_t bytes) {
    const auto fits = [&](const Block& each) {
      return each.memory.use_count() == 1 && each.bytes >= bytes && each.bytes <= 2 * bytes;
    };
    auto found = std::ranges::find_if(blocks_, fits);
    if (found == blocks_.end()) {
      if (blocks_.size() == kMostBlocks) return allocate(bytes);
      found = blocks_.insert(found, {allocate(bytes), bytes});
    }
    found->idle_runs = 0;
    return found->memory;
  }

  void start_run() {
    std::erase_if(blocks_, [](Block& each) { return ++each.idle_runs > kMostIdleRuns; });
  }

 private:
  static constexpr size_t kMostBlocks = 32;
  static constexpr int kMostIdleRuns = 4;

  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
    int idle_runs = 0;
  };
  std::vector<Block> blocks_;
};

}  // namespace rabbet
