// The vector routine for decision trees.
#pragma once

#include "backend/cpu/isa.h"

namespace rabbet::cpu {

// Keys come in tiles of so many rows, one column after another.
constexpr int64_t kTreeTileRows = 64;

// A node that is no leaf. `low` and `span` have their top bit flipped, for signed comparisons.
struct SweptNode {
  int32_t low, span, offset, self, next;
};

struct TreeRoutines {
  // Takes the rows of whole tiles from the first of the nodes through all of them, in turn: each
  // moves those rows on that stand at it. `offset` finds its column in a tile.
  void (*sweep)(const SweptNode* nodes, int64_t count, const int32_t* keys, int64_t tile_size,
                int64_t tiles, int32_t* at);
  int64_t lanes;
};
RABBET_ROUTINES(TreeRoutines, tree_routines)

}  // namespace rabbet::cpu
