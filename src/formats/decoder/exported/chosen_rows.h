#pragma once

#include "ir/value_ops.h"

namespace rabbet::decoder {

// The `rows` of logits[1,S,vocabulary], as [R,vocabulary]. They are chosen before the last product
// where that can be found, so that it is not worked out for the other tokens.
Value chosen_rows(Value logits, Value rows);

}  // namespace rabbet::decoder
