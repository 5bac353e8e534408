#include "ops/checks.h"

#include "base/error.h"

namespace rabbet {

void expect_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() != rank) fail("{} must have {} axes, but is {}", what, rank, text(x.type()));
}

void expect_min_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() < rank) fail("{} must have at least {} axes, but is {}", what, rank, text(x.type()));
}

void expect_size(Extent size, Extent expected, std::string_view what) {
  if (size != expected) fail("'{}' must have {} entries, but has {}", what, expected, size);
}

Extent positive(Extent number, std::string_view what) {
  if (number < 1) fail("'{}' must be positive, but is {}", what, number);
  return number;
}

}  // namespace rabbet
