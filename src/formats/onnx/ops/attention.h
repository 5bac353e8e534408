// What the standard attention operators and ONNX Runtime's have in common.
#pragma once

#include "formats/onnx/ops/shared.h"

namespace rabbet::onnx {

// [B,S,H*D] to [B,H,S,D], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

// Which keys a query sees. Query s stands at position s + offset among the keys.
struct Visibility {
  Value bias;     // Added to the scores; may be absent.
  Value lengths;  // int64[B], the keys that count; may be absent.
  Value offset;  // int64, one or [B]. If absent, the last query stands at the last key that counts.
  bool causal = false;
  int64_t left = -1, right = -1;  // How far a query sees to each side, if not negative.
};

// q, k and v are [B,heads,length,D]. A query that sees nothing gives zeros. Reads the attributes
// scale and softcap. `stages`, if given, receives the scores: plain, capped, biased, and as
// weights.
Value attend(const Call& call, Value q, Value k, Value v, const Visibility& visible,
             Values* stages = nullptr);

// Turns pairs of the first 2 * R features of x[B,H,S,D] by the angles in cos and sin, [B,S,R].
Value rotate(Value x, Value cos, Value sin, bool interleaved);

}  // namespace rabbet::onnx
