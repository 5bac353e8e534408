#include "plan/scratch.h"

#include <algorithm>
#include <map>

namespace rabbet {
namespace {

using Live = std::map<int64_t, const Buffer*>;  // By offset.

// Among the lowest gaps, the first that is large enough; or else the space above all buffers.
int64_t find_gap(const Live& live, int64_t size) {
  constexpr int kMostGaps = 32;  // Bounds the work of a step, however many buffers are live.
  int64_t start = 0;
  auto next = live.begin();
  for (int i = 0; i < kMostGaps && next != live.end(); ++i, ++next) {
    if (next->first - start >= size) return start;
    start = next->first + next->second->size;
  }
  return live.empty() ? 0 : live.rbegin()->first + live.rbegin()->second->size;
}

}  // namespace

ScratchPlaces place_scratch(const Plan& plan, std::span<const int64_t> sizes) {
  ScratchPlaces places{std::vector<int64_t>(sizes.size())};
  Live live;
  std::multimap<int64_t, int64_t> deaths;  // A last step, and the buffer's offset.
  auto born = plan.buffers.begin();
  for (int64_t step = 0; step < std::ssize(sizes); ++step) {
    for (; !deaths.empty() && deaths.begin()->first < step; deaths.erase(deaths.begin())) {
      live.erase(deaths.begin()->second);
    }
    for (; born != plan.buffers.end() && born->first == step; ++born) {
      if (born->size == 0) continue;
      live.emplace(born->offset, &*born);
      deaths.emplace(born->last, born->offset);
    }
    places.offsets[step] = find_gap(live, sizes[step]);
    places.extra_bytes =
        std::max(places.extra_bytes, places.offsets[step] + sizes[step] - plan.arena_bytes);
  }
  // Scratch that stays in one place stays in the cache.
  for (size_t step = 0; step < sizes.size(); ++step) {
    if (sizes[step] <= places.extra_bytes) places.offsets[step] = plan.arena_bytes;
  }
  return places;
}

}  // namespace rabbet
