// A partial placement that grows from the bottom up, and what follows from it.
//
// Any placement can be let fall until each item rests on another or on address 0, so only such
// placements are considered. An item is then either put on what is already placed below it, or
// raised, which says that it will rest on something not placed yet.
#pragma once

#include <optional>

#include "plan/packer/problem.h"

namespace rabbet::packing {

class Skyline {
 public:
  struct Piece : Problem::Item {
    int index;         // In the problem.
    int64_t rest = 0;  // The top of the placed pieces below it.
    int64_t low = 0;   // Its least possible offset, and its offset once placed.
    bool placed = false;
  };

  struct Section {
    int64_t floor;   // The least `low` of the open pieces that are live here,
    int64_t load;    // the sum of their sizes,
    int64_t height;  // and the least height that they can reach.
  };

  Skyline(const Problem& problem, int64_t capacity);

  // Opens the earliest group of unplaced pieces that shares no section with the others. Such
  // groups are independent problems. False if all is placed.
  bool open_group();
  // Tightens the open pieces' bounds. Gives a section that cannot be completed, if it finds one.
  std::optional<int> propagate();

  void place(Piece& piece);
  void raise(Piece& piece);
  size_t mark() const { return trail_.size(); }
  void undo(size_t mark);

  Placement placement() const;
  std::span<Piece* const> open() const { return open_; }
  int begin() const { return begin_; }
  int end() const { return end_; }
  const Section& section(int s) const { return sections_[s]; }
  // The work done since the last call, in the units of Budget.
  int64_t take_work();

 private:
  struct Change {
    Piece* piece;
    int64_t rest, low;
  };

  void remember(Piece& piece) { trail_.push_back({&piece, piece.rest, piece.low}); }
  const Piece* support_raised_pieces();
  void measure_sections();

  int64_t capacity_;
  size_t count_;
  std::vector<Piece> pieces_;  // By first section. Those of size 0 are left out.
  std::vector<Piece*> highest_first_, open_;
  std::vector<Section> sections_;
  std::vector<Change> trail_;
  int begin_ = 0, end_ = 0;  // The open group's sections.
  int64_t work_ = 0;
};

}  // namespace rabbet::packing
