// Checks of operands and attributes. Each fails, naming `what`, unless it fits.
#pragma once

#include "ir/builder.h"

namespace rabbet {

void expect_rank(Value x, int64_t rank, std::string_view what);
void expect_min_rank(Value x, int64_t rank, std::string_view what);
void expect_size(Extent size, Extent expected, std::string_view what);
// Gives `number` back if it is at least 1.
Extent positive(Extent number, std::string_view what);

}  // namespace rabbet
