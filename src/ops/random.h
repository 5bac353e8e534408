// Random tensors, drawn from the running context's numbers or from a seed of their own.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// With one, the uniform numbers are NumPy's for that seed, and the same in every run.
using Seed = std::optional<int64_t>;

// float32 in [0, 1).
Value random_uniform(Builder& builder, const Extents& shape, Seed seed = {});
// float32 with mean 0 and deviation 1.
Value random_normal(Builder& builder, const Extents& shape, Seed seed = {});
// logits[batch,classes] -> int64 classes[batch,samples]
Value random_classes(Value logits, int64_t samples, Seed seed = {});

}  // namespace rabbet
