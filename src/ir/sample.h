#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// For `decompose`.
Value sort_and_draw(Value logits, Value settings);

}  // namespace rabbet
