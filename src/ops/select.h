// Host code that finds positions by the data.
#pragma once

#include "base/shape.h"

namespace rabbet {

// The coordinates of the true elements, as int64: [count, rank], or else [rank, count].
Tensor true_coordinates(const Tensor& flags, bool row_for_each);

// All are int64.
struct Distinct {
  Tensor firsts, counts;  // For each distinct row, where it first stands, and how often.
  Tensor inverse;         // For each row, which of them it is.
};
// Of a matrix: in ascending order with NaN last, or else in order of appearance.
Distinct distinct_rows(const Tensor& rows, bool sorted);

}  // namespace rabbet
