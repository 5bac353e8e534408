// A partial placement that grows from the bottom up, and what follows from it.
//
// Any placement can be let fall until each brick rests on another or on address 0, so only such
// placements are considered. A brick is then either put on what is already placed below it, or
// raised, which says that it will rest on something not placed yet.
#pragma once

#include <optional>

#include "plan/packer/problem.h"

namespace rabbet::packing {

class Skyline {
 public:
  // A rectangle, and what is known of where it lies.
  struct Brick : Problem::Rectangle {
    int index;         // In the problem.
    int64_t rest = 0;  // The top of the placed bricks below it.
    int64_t low = 0;   // Its least possible offset, and its offset once placed.
    bool placed = false;
  };

  struct Section {
    int64_t floor;   // The least `low` of the open bricks that are live here,
    int64_t load;    // the sum of their sizes,
    int64_t height;  // and the least height that they can reach.
  };

  Skyline(const Problem& problem, int64_t capacity);

  // Opens the earliest group of unplaced bricks that shares no section with the others. Such
  // groups are independent problems. False if all is placed.
  bool open_group();
  // Tightens the open bricks' bounds. Gives a section that cannot be completed, if it finds one.
  std::optional<int> propagate();

  void place(Brick& brick);
  void raise(Brick& brick);
  size_t mark() const { return trail_.size(); }
  void undo(size_t mark);

  Placement placement() const;
  std::span<Brick* const> open() const { return open_; }
  int begin() const { return begin_; }
  int end() const { return end_; }
  const Section& section(int s) const { return sections_[s]; }
  // The work done since the last call, in the units of WorkLimit.
  int64_t take_work();

 private:
  struct SavedBounds {
    Brick* brick;
    int64_t rest, low;
  };

  void remember(Brick& brick) { trail_.push_back({&brick, brick.rest, brick.low}); }
  const Brick* support_raised_bricks();
  void measure_sections();

  int64_t capacity_;
  size_t count_;
  std::vector<Brick> bricks_;  // By first section. Those of size 0 are left out.
  std::vector<Brick*> highest_first_, open_;
  std::vector<Section> sections_;
  std::vector<SavedBounds> trail_;
  int begin_ = 0, end_ = 0;  // The open group's sections.
  int64_t work_ = 0;
};

}  // namespace rabbet::packing
