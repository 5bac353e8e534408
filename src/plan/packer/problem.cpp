#include "plan/packer/problem.h"

#include <algorithm>
#include <tuple>

#include <rabbet/tensor.hpp>

namespace rabbet::packing {

Problem::Problem(std::span<const Buffer> buffers) : rectangles(buffers.size()) {
  // With the total bounded, no sum of two heights overflows in the solvers.
  constexpr int64_t kMostBytes = int64_t{1} << 61;
  int64_t total = 0;
  std::vector<std::tuple<int64_t, bool, int>> events;  // Step, whether it ends, buffer.
  events.reserve(2 * buffers.size());
  for (int i = 0; const Buffer& buffer : buffers) {
    if (buffer.size > kMostBytes - total) {
      throw Error(Error::Kind::limit, "the buffers' sizes add up to more than 2^61 bytes");
    }
    total += buffer.size;
    events.emplace_back(buffer.first, false, i);
    events.emplace_back(buffer.last, true, i++);
  }
  std::sort(events.begin(), events.end());

  int64_t live = 0;
  bool growing = false;
  for (const auto& [step, ends, i] : events) {
    if (ends && growing) load.push_back(live);
    growing = !ends;
    rectangles[i].size = buffers[i].size;
    (ends ? rectangles[i].end : rectangles[i].begin) = static_cast<int>(load.size());
    live += ends ? -rectangles[i].size : rectangles[i].size;
  }
}

int64_t Problem::lower_bound() const {
  return load.empty() ? 0 : *std::max_element(load.begin(), load.end());
}

}  // namespace rabbet::packing
