#include "ops/checks.h"

#include "base/error.h"

namespace rabbet {

void expect_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() != rank) fail("{} must have {} axes, but is {}", what, rank, text(x.type()));
}

void expect_min_rank(Value x, int64_t rank, std::string_view what) {
  if (x.rank() < rank) fail("{} must have at least {} axes, but is {}", what, rank, text(x.type()));
}

void expect_size(size_t size, size_t expected, std::string_view what) {
  if (size != expected) fail("'{}' must have {} entries, but has {}", what, expected, size);
}

int64_t positive(int64_t number, std::string_view what) {
  if (number < 1) fail("'{}' must be positive, but is {}", what, number);
  return number;
}

}  // namespace rabbet
