// Finds the rotation in transformers' graphs: x cos + (-b, a) sin, where a and b are the halves of
// x, and each of cos and sin is computed from the same angles twice over.
#pragma once

#include "ops/attention.h"

namespace rabbet::decoder {

// The same tokens with q and k as they were before such a rotation, and with its angles. If there
// is none that turned both, they stay as they are.
NewTokens before_turning(NewTokens tokens);

}  // namespace rabbet::decoder
