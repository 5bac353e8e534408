#pragma once

#include <map>

#include "ir/value_ops.h"

namespace rabbet {

// A gradient that is zero but for some rows, as that of a table is. Indices may repeat.
struct SparseRows {
  Value indices, values;
};
std::optional<SparseRows> sparse_rows(Value gradient);

// Either may be absent. Two that are sparse stay so.
Value add_gradients(Value a, Value b);

// The terms of one value's gradient. Small ones are put together first, or the T steps of a
// recurrent layer would each make a whole gradient of its input and of its weights.
class GradientSum {
 public:
  explicit GradientSum(Value x) : x_(x) {}

  void add(Value term);
  // The term is zero but for these elements, from `start` on along the axis.
  void add_slice(int64_t axis, int64_t start, Value term);
  // The term is a' b, for matrices a[M,K] and b[M,N].
  void add_product(Value a, Value b);

  // Absent if there are no terms.
  Value total();

 private:
  void multiply();
  void join_slices();

  Value x_, sum_;
  std::map<std::array<int64_t, 3>, Value> slices_;  // By axis, start and extent.
  std::vector<Value> lefts_, rights_;
  int64_t rows_ = 0;
};

}  // namespace rabbet
