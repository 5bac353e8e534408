// Differentiation in reverse, over the primitives that lowering has made.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// The gradient of the sum of f's result by each of `xs`. `f` is given stand-ins for them. It is
// refused if a primitive on the way has no rule, or a shape there depends on the data.
std::vector<Value> gradients(const std::function<Value(std::span<const Value>)>& f,
                             std::vector<Value> xs);

}  // namespace rabbet
