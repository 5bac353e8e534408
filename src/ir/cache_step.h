#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// For `decompose`.
std::vector<Value> write_and_attend(const CacheStep& op, std::span<const Value> operands);

}  // namespace rabbet
