// Rotary embedding: each pair of features (a, b) becomes (a cos - b sin, a sin + b cos).
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// Turns the first 2 * R features of x[B,H,S,D] by the angles in cos and sin, [B,S,R]. A pair is two
// neighbours if `interleaved`, and otherwise lies R apart.
Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved);

}  // namespace rabbet
