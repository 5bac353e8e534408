#include "plan/packer/skyline.h"

#include <algorithm>
#include <utility>

namespace rabbet::packing {

Skyline::Skyline(const Problem& problem, int64_t capacity)
    : capacity_(capacity), count_(problem.rectangles.size()), sections_(problem.load.size()) {
  for (int i = 0; i < static_cast<int>(count_); ++i) {
    if (problem.rectangles[i].size > 0) bricks_.push_back({problem.rectangles[i], i});
  }
  std::sort(bricks_.begin(), bricks_.end(), [](const Brick& a, const Brick& b) {
    return std::pair(a.begin, a.index) < std::pair(b.begin, b.index);
  });
  for (Brick& brick : bricks_) highest_first_.push_back(&brick);
}

bool Skyline::open_group() {
  open_.clear();
  for (Brick& brick : bricks_) {
    if (brick.placed) continue;
    if (open_.empty()) {
      begin_ = end_ = brick.begin;
    } else if (brick.begin >= end_) {
      break;
    }
    end_ = std::max(end_, brick.end);
    open_.push_back(&brick);
  }
  return !open_.empty();
}

std::optional<int> Skyline::propagate() {
  if (const Brick* stuck = support_raised_bricks()) return (stuck->begin + stuck->end) / 2;
  measure_sections();
  int worst = begin_;
  for (int s = begin_; s < end_; ++s) {
    if (sections_[s].height > sections_[worst].height) worst = s;
  }
  return sections_[worst].height > capacity_ ? std::optional(worst) : std::nullopt;
}

// A raised brick lies no lower than the lowest top of its open neighbours. Gives a brick that has
// none to rest on, or that could drop into the gap below it.
const Skyline::Brick* Skyline::support_raised_bricks() {
  // Bricks that wait on each other climb by their sizes; the cap keeps tiny ones from crawling.
  constexpr int kMostRounds = 64;
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    for (Brick* brick : open_) {
      if (brick->low == brick->rest) continue;
      int64_t support = capacity_, lowest = capacity_;
      for (const Brick* other : open_) {
        if (other->begin >= brick->end) break;
        if (other == brick || other->end <= brick->begin) continue;
        support = std::min(support, other->low + other->size);
        lowest = std::min(lowest, other->low);
      }
      work_ += std::ssize(open_);
      if (support > capacity_ - brick->size || lowest >= brick->rest + brick->size) return brick;
      if (support <= brick->low) continue;
      remember(*brick);
      brick->low = support;
      changed = true;
    }
  }
  return nullptr;
}

// In a section, the bricks that lie at `low` or higher reach at least `low` plus their sizes.
void Skyline::measure_sections() {
  // An insertion sort, since few bricks have moved.
  for (size_t i = 1; i < highest_first_.size(); ++i) {
    for (size_t j = i; j > 0 && highest_first_[j - 1]->low < highest_first_[j]->low; --j) {
      std::swap(highest_first_[j - 1], highest_first_[j]);
    }
  }
  std::fill(sections_.begin() + begin_, sections_.begin() + end_, Section{});
  for (const Brick* brick : highest_first_) {
    if (brick->placed || brick->begin >= end_) continue;
    const int64_t low = brick->low, size = brick->size;
    for (Section& section : std::span(&sections_[brick->begin], brick->end - brick->begin)) {
      section.floor = low;
      section.load += size;
      section.height = std::max(section.height, low + section.load);
    }
    work_ += brick->end - brick->begin;
  }
  work_ += 2 * std::ssize(bricks_);
}

void Skyline::place(Brick& brick) {
  remember(brick);
  brick.placed = true;
  const int64_t top = brick.low + brick.size;
  for (Brick* other : open_) {
    if (other->begin >= brick.end) break;
    if (other == &brick || other->end <= brick.begin || other->rest >= top) continue;
    remember(*other);
    other->rest = top;
    other->low = std::max(other->low, top);
  }
}

// Where a brick cannot go, neither can one of the same size and life.
void Skyline::raise(Brick& brick) {
  const int64_t offset = brick.low;
  for (Brick& twin : bricks_) {
    if (twin.placed || twin.low != offset || twin.size != brick.size) continue;
    if (twin.begin != brick.begin || twin.end != brick.end) continue;
    remember(twin);
    ++twin.low;
  }
}

void Skyline::undo(size_t mark) {
  for (; trail_.size() > mark; trail_.pop_back()) {
    const auto& [brick, rest, low] = trail_.back();
    brick->rest = rest;
    brick->low = low;
    brick->placed = false;
  }
}

Placement Skyline::placement() const {
  Placement placement{std::vector<int64_t>(count_), 0};
  for (const Brick& brick : bricks_) {
    placement.offsets[brick.index] = brick.low;
    placement.height = std::max(placement.height, brick.low + brick.size);
  }
  return placement;
}

int64_t Skyline::take_work() { return std::exchange(work_, 0); }

}  // namespace rabbet::packing
