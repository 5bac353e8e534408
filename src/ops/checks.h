// Checks of operands and attributes. Each fails, naming `what`, unless it fits.
#pragma once

#include "ir/builder.h"

namespace rabbet {

void expect_rank(Value x, int64_t rank, std::string_view what);
void expect_min_rank(Value x, int64_t rank, std::string_view what);
void expect_size(size_t size, size_t expected, std::string_view what);
// Gives `number` back if it is at least 1.
int64_t positive(int64_t number, std::string_view what);

}  // namespace rabbet
