#include "ir/rotary.h"

#include "base/error.h"

namespace rabbet {
namespace {

// Both are (a, b) cos + (b, a) (-sin, sin), which is one Map.
Value rotate_neighbours(Value x, Value cos, Value sin) {
  const Value pairs = reshape(x, {x.dim(0), x.dim(1), x.dim(2), cos.dim(3), 2});
  const Value swapped = slice(pairs, 4, 1, 2, -1);
  return pairs * stack(std::array{cos, cos}, 4) + swapped * stack(std::array{-sin, sin}, 4);
}

Value rotate_halves(Value x, Value cos, Value sin) {
  const Value halves = reshape(x, {x.dim(0), x.dim(1), x.dim(2), 2, cos.dim(3)});
  const Value swapped = slice(halves, 3, 1, 2, -1);
  return halves * unsqueeze(cos, 3) + swapped * stack(std::array{-sin, sin}, 3);
}

}  // namespace

Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved) {
  if (x.rank() != 4) fail("the input must have 4 axes, but is {}", text(x.type()));
  const int64_t turned = 2 * cos.dim(-1);
  const auto rotate = interleaved ? rotate_neighbours : rotate_halves;
  const Value front = slice(x, 3, 0, turned);
  const Value y = rotate(front, unsqueeze(with_rank(cos, 3), 1), unsqueeze(with_rank(sin, 3), 1));
  return concat({reshape(y, front.shape()), slice(x, 3, turned, x.dim(3) - turned)}, 3);
}

}  // namespace rabbet
