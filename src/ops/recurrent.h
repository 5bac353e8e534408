// Recurrent layers over whole sequences: y[t] = h = cell(x[t], h). The cells are in ir/cell.h.
#pragma once

#include "ir/cell.h"

namespace rabbet {

// Stacks what `step` gives for each x[t], once the steps are known to fit the limit on nodes.
Value unroll(Value x, bool reverse, const std::function<Value(Value)>& step);

// One direction of a layer, with the operands of the Recurrent primitive that no step changes.
struct RecurrentLayer {
  Recurrent op;
  Value r;
  Value bias;  // For a GRU, the part that the reset gate may scale.
  // With one, the layer is unrolled; without, it is the primitive.
  std::optional<CellVariant> variant;
};

// The outputs y[T,B,H], and the last h and c.
struct LayerResults {
  Value y, h, c;
};

// x is [T,B,gates*H], already projected.
LayerResults run_layer(const RecurrentLayer& layer, Value x, CellState first);
// With a length for each of the B sequences. One that ends early gives zeros after its end.
LayerResults run_layer(const RecurrentLayer& layer, Value x, CellState first, const Dims& lengths);

// Joins y along axis 1, and h and c along axis 0, by `concat` or `stack`.
LayerResults join_layers(std::span<const LayerResults> parts,
                         Value (*join)(std::span<const Value>, int64_t axis));

}  // namespace rabbet
