// Einstein summation, as matrix products of one pair of operands after another. "ij,jk->ik" is
// y[i,k] = sum over j of a[i,j] b[j,k].
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// The equation is as NumPy's.
Value einsum(std::string equation, std::span<const Value> operands);

}  // namespace rabbet
