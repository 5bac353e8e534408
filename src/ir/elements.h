// Arithmetic on shapes: a few elements at a time, each of which is an Extent.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// So many elements of one value may vary: enough for the amounts of a Pad.
constexpr int64_t kMostVarying = 16;

// As Formula holds them.
Extents elements_of(const Tensor& tensor);

// The elements of the one result of `op` on known operands. Empty if it is work for the run.
std::optional<Extents> fold_elements(const Op& op, std::span<const Value> operands,
                                     const Type& result);

}  // namespace rabbet
