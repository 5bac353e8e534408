// Reading and writing at positions that the data gives.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// Where the position along `axis` equals the index. That axis has extent 1 in `indices`, and
// `depth` in the result.
Value is_hot(Value indices, Extent depth, int64_t axis);

// y[t] = x[length - 1 - t] for t < length, and x[t] after; one length for each entry of the batch.
Value reverse_sequence(Value x, Value lengths, int64_t batch_axis, int64_t time_axis);

// How many elements of `sorted` are at most x, or with `strictly` less, as int32. They ascend along
// its last axis. It is a vector, or a matrix with a row for each of x's.
Value count_below(Value sorted, Value x, bool strictly = false);

// Indices that fail the run if they are negative, where Gather would count from the end.
Value unwrapped(Value indices, Extent extent);

// `cache` with each row of `update` written at the position that `places` has for it. `places`
// has an axis for each of the cache's up to that of the positions, and broadcasts. A place that
// is negative or too large fails the run.
Value write_rows(Value cache, Value update, Value places);

// The same for places that follow each other from `starts` on, whose last axis has extent 1.
Value write_run(Value cache, Value update, Value starts);

// `data` with rows of `updates` from each of the `starts` on. Those are not negative, and have
// the first extents of `updates`, but 1 in place of the last of them: the axis along which runs go.
// They count all rows of `data` up to that axis.
Value replace_runs(Value data, Value updates, Value starts);

}  // namespace rabbet
