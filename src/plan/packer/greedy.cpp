// First fit: each buffer in turn takes the lowest addresses that are free for its whole life.
#include <algorithm>
#include <numeric>
#include <tuple>

#include "plan/packer/problem.h"

namespace rabbet::packing {
namespace {

// What ended above the goal counts as so much larger, and so goes earlier in the next round.
constexpr double kUrgencyGrowth = 1.7;
// Of placing one rectangle, in the units of WorkLimit.
constexpr int64_t kPlacingWork = 100;

struct AddressRange {
  int64_t begin, end;
};
using AddressRanges = std::vector<AddressRange>;  // Sorted, and merged wherever they touch.

void add(AddressRanges& ranges, AddressRange range) {
  auto first = std::partition_point(ranges.begin(), ranges.end(),
                                    [&](AddressRange other) { return other.end < range.begin; });
  auto last = first;
  for (; last != ranges.end() && last->begin <= range.end; ++last) {
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  }
  if (first == last) {
    ranges.insert(first, range);
  } else {
    *first = range;
    ranges.erase(first + 1, last);
  }
}

// The addresses taken, in a segment tree over sections. What overlaps a rectangle either is live in
// the rectangle's first section or begins during its life, so it is found in a logarithmic number
// of nodes.
class Occupancy {
 public:
  explicit Occupancy(size_t sections)
      : leaves_(sections), live_(2 * sections), beginning_(2 * sections) {}

  void clear() {
    for (AddressRanges& ranges : live_) ranges.clear();
    for (AddressRanges& ranges : beginning_) ranges.clear();
  }

  int64_t place(const Problem::Rectangle& rectangle) {
    cursors_.clear();
    const auto watch = [&](const AddressRanges& ranges) {
      if (!ranges.empty()) cursors_.emplace_back(ranges);
    };
    for_path(rectangle, [&](int node) { watch(live_[node]); });
    for_cover(rectangle, [&](int node) { watch(beginning_[node]); });
    const int64_t offset = lowest_gap(rectangle.size);
    const AddressRange taken{offset, offset + rectangle.size};
    for_path(rectangle, [&](int node) { add(beginning_[node], taken); });
    for_cover(rectangle, [&](int node) { add(live_[node], taken); });
    return offset;
  }

 private:
  void for_path(const Problem::Rectangle& rectangle, auto visit) const {
    for (int node = leaves_ + rectangle.begin; node > 0; node /= 2) visit(node);
  }

  void for_cover(const Problem::Rectangle& rectangle, auto visit) const {
    for (int l = leaves_ + rectangle.begin, r = leaves_ + rectangle.end; l < r; l /= 2, r /= 2) {
      if (l % 2) visit(l++);
      if (r % 2) visit(--r);
    }
  }

  int64_t lowest_gap(int64_t size) {
    int64_t offset = 0;
    for (int64_t tried = -1; tried != offset;) {
      tried = offset;
      for (auto& rest : cursors_) {
        for (; !rest.empty() && rest[0].begin < offset + size; rest = rest.subspan(1)) {
          offset = std::max(offset, rest[0].end);
        }
      }
    }
    return offset;
  }

  int leaves_;
  std::vector<AddressRanges> live_, beginning_;
  std::vector<std::span<const AddressRange>> cursors_;
};

Placement first_fit(const Problem& problem, std::span<const double> urgency, Occupancy& occupancy) {
  std::vector<int> order(problem.rectangles.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return std::tuple(urgency[b], problem.rectangles[a].begin, a) <
           std::tuple(urgency[a], problem.rectangles[b].begin, b);
  });
  occupancy.clear();
  Placement placement{std::vector<int64_t>(order.size()), 0};
  for (const int i : order) {
    placement.offsets[i] = occupancy.place(problem.rectangles[i]);
    placement.height =
        std::max(placement.height, placement.offsets[i] + problem.rectangles[i].size);
  }
  return placement;
}

}  // namespace

Placement place_greedily(const Problem& problem, int64_t goal, WorkLimit limit) {
  const size_t count = problem.rectangles.size();
  Occupancy occupancy(problem.load.size());
  std::vector<double> urgency(count);
  for (size_t i = 0; i < count; ++i) urgency[i] = static_cast<double>(problem.rectangles[i].size);
  Placement best;
  do {
    const Placement placement = first_fit(problem, urgency, occupancy);
    if (placement.height < best.height) best = placement;
    // The largest go first; then whatever stuck out goes earlier in the next round.
    for (size_t i = 0; i < count; ++i) {
      if (placement.offsets[i] + problem.rectangles[i].size > goal) urgency[i] *= kUrgencyGrowth;
    }
    limit.work -= kPlacingWork * static_cast<int64_t>(count);
  } while (best.height > goal && !limit.spent());
  return best;
}

}  // namespace rabbet::packing
