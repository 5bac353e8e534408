// Long sums with few results. A prelude sums `pieces` of the terms side by side, and leaves them in
// the scratch; the step's own kernel adds them up in a fixed order.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

// Threads lie ACROSS vectors of columns, and LANES of them share a piece's terms.
class ColumnSums {
 public:
  // Each column has `sets` times `sums` sums, and a thread has those of one `set`.
  ColumnSums(Writer& k, int64_t columns, int64_t width, int64_t terms, int64_t sums = 1,
             int64_t sets = 1);

  // Declares `column`, `set`, `piece` and sum[SUMS][WIDTH], and opens the loop over `term`.
  void open_terms(std::string name) const;
  // Closes that, and opens a block in which total[WIDTH] is the piece's sum number `which`.
  void open_totals() const;

  int64_t width, pieces = 1;

 private:
  Writer& k_;
  int64_t columns_, terms_, sums_, sets_;
  int64_t across_ = 1, lanes_ = 1;
};

// Stores the share of `piece` in a point of the anchor's result.
void write_partial_sum(Writer& k, int64_t pieces, Point point, std::string_view element);
void add_partial_sums(Writer& k, int64_t pieces);

}  // namespace rabbet::gpu
