#include "plan/packer/skyline.h"

#include <algorithm>
#include <utility>

namespace rabbet::packing {

Skyline::Skyline(const Problem& problem, int64_t capacity)
    : capacity_(capacity), count_(problem.items.size()), sections_(problem.load.size()) {
  for (int i = 0; i < static_cast<int>(count_); ++i) {
    if (problem.items[i].size > 0) pieces_.push_back({problem.items[i], i});
  }
  std::sort(pieces_.begin(), pieces_.end(), [](const Piece& a, const Piece& b) {
    return std::pair(a.begin, a.index) < std::pair(b.begin, b.index);
  });
  for (Piece& piece : pieces_) highest_first_.push_back(&piece);
}

bool Skyline::open_group() {
  open_.clear();
  for (Piece& piece : pieces_) {
    if (piece.placed) continue;
    if (open_.empty()) {
      begin_ = end_ = piece.begin;
    } else if (piece.begin >= end_) {
      break;
    }
    end_ = std::max(end_, piece.end);
    open_.push_back(&piece);
  }
  return !open_.empty();
}

std::optional<int> Skyline::propagate() {
  if (const Piece* stuck = support_raised_pieces()) return (stuck->begin + stuck->end) / 2;
  measure_sections();
  int worst = begin_;
  for (int s = begin_; s < end_; ++s) {
    if (sections_[s].height > sections_[worst].height) worst = s;
  }
  return sections_[worst].height > capacity_ ? std::optional(worst) : std::nullopt;
}

// A raised piece lies no lower than the lowest top of its open neighbours. Gives a piece that has
// none to rest on, or that could drop into the gap below it.
const Skyline::Piece* Skyline::support_raised_pieces() {
  // Pieces that wait on each other climb by their sizes; the cap keeps tiny ones from crawling.
  constexpr int kMostRounds = 64;
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    for (Piece* piece : open_) {
      if (piece->low == piece->rest) continue;
      int64_t support = capacity_, lowest = capacity_;
      for (const Piece* other : open_) {
        if (other->begin >= piece->end) break;
        if (other == piece || other->end <= piece->begin) continue;
        support = std::min(support, other->low + other->size);
        lowest = std::min(lowest, other->low);
      }
      work_ += std::ssize(open_);
      if (support > capacity_ - piece->size || lowest >= piece->rest + piece->size) return piece;
      if (support <= piece->low) continue;
      remember(*piece);
      piece->low = support;
      changed = true;
    }
  }
  return nullptr;
}

// In a section, the pieces that lie at `low` or higher reach at least `low` plus their sizes.
void Skyline::measure_sections() {
  // An insertion sort, since few pieces have moved.
  for (size_t i = 1; i < highest_first_.size(); ++i) {
    for (size_t j = i; j > 0 && highest_first_[j - 1]->low < highest_first_[j]->low; --j) {
      std::swap(highest_first_[j - 1], highest_first_[j]);
    }
  }
  std::fill(sections_.begin() + begin_, sections_.begin() + end_, Section{});
  for (const Piece* piece : highest_first_) {
    if (piece->placed || piece->begin >= end_) continue;
    const int64_t low = piece->low, size = piece->size;
    for (Section& section : std::span(&sections_[piece->begin], piece->end - piece->begin)) {
      section.floor = low;
      section.load += size;
      section.height = std::max(section.height, low + section.load);
    }
    work_ += piece->end - piece->begin;
  }
  work_ += 2 * std::ssize(pieces_);
}

void Skyline::place(Piece& piece) {
  remember(piece);
  piece.placed = true;
  const int64_t top = piece.low + piece.size;
  for (Piece* other : open_) {
    if (other->begin >= piece.end) break;
    if (other == &piece || other->end <= piece.begin || other->rest >= top) continue;
    remember(*other);
    other->rest = top;
    other->low = std::max(other->low, top);
  }
}

// Where a piece cannot go, neither can one of the same size and life.
void Skyline::raise(Piece& piece) {
  const int64_t offset = piece.low;
  for (Piece& twin : pieces_) {
    if (twin.placed || twin.low != offset || twin.size != piece.size) continue;
    if (twin.begin != piece.begin || twin.end != piece.end) continue;
    remember(twin);
    ++twin.low;
  }
}

void Skyline::undo(size_t mark) {
  for (; trail_.size() > mark; trail_.pop_back()) {
    const auto& [piece, rest, low] = trail_.back();
    piece->rest = rest;
    piece->low = low;
    piece->placed = false;
  }
}

Placement Skyline::placement() const {
  Placement placement{std::vector<int64_t>(count_), 0};
  for (const Piece& piece : pieces_) {
    placement.offsets[piece.index] = piece.low;
    placement.height = std::max(placement.height, piece.low + piece.size);
  }
  return placement;
}

int64_t Skyline::take_work() { return std::exchange(work_, 0); }

}  // namespace rabbet::packing
