// Sums of products of unknowns, with whole coefficients that wrap. Equal ones look the same.
#pragma once

#include <optional>
#include <vector>

#include "base/small_vector.h"

namespace rabbet {

struct Monomial {
  int64_t coefficient;
  SmallVector<int32_t> unknowns;  // Descending; one may repeat.
};

// The highest degree comes first, and no coefficient is 0.
using Polynomial = std::vector<Monomial>;

Polynomial plus(Polynomial a, const Polynomial& b);
Polynomial times(const Polynomial& a, const Polynomial& b);
// Empty if there is a remainder.
std::optional<Polynomial> over(Polynomial a, const Polynomial& b);

// What one unknown must be for a polynomial to be 0, in terms of the others.
struct Solution {
  int32_t unknown;
  Polynomial value;
};
// For the highest unknown that can be solved for, if any can.
std::optional<Solution> solve(const Polynomial& zero);

}  // namespace rabbet
