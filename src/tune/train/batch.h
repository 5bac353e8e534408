// Samples are independent, so most nodes can work on more of them, or on fewer, along the first
// axis.
#pragma once

#include "ir/value_ops.h"

namespace rabbet::tune {

// True if equal parts of the operand's first axis give as many parts of the results'. The other
// operands are then the same for every part.
bool runs_along(const Graph& graph, const Node& node, size_t operand);

// The same work, for results with so many rows.
Op with_rows(Op op, int64_t rows);

// One of so many equal parts of the first axis.
Value part_of(Value x, int64_t part, int64_t parts);

// The graph for `times` batches at once. The `batched` inputs, and all that follows from them, hold
// those one after another.
Graph repeat_batch(const Graph& graph, const std::vector<bool>& batched, int64_t times);

}  // namespace rabbet::tune
