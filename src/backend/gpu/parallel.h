// Spreads compiling and packing over the host's cores.
#pragma once

#include <atomic>
#include <future>
#include <vector>

namespace rabbet::gpu {

// Calls `work` with each number below `count`, on up to `threads` threads. Rethrows a failure.
template <class Work>
void in_parallel(size_t count, size_t threads, const Work& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < std::min(count, threads); ++i) {
    others.push_back(std::async(std::launch::async, take_turns));
  }
  take_turns();
  for (std::future<void>& other : others) other.get();
}

}  // namespace rabbet::gpu
