#include "ops/rotary.h"

#include "ops/checks.h"

namespace rabbet {

Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved) {
  expect_rank(x, 4, "the input");
  const int64_t pairs = cos.dim(-1);
  cos = unsqueeze(with_rank(cos, 3), 1);
  sin = unsqueeze(with_rank(sin, 3), 1);
  const Value a = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value b = interleaved ? slice(x, 3, 1, pairs, 2) : slice(x, 3, pairs, pairs);
  const std::vector<Value> halves{a * cos - b * sin, a * sin + b * cos};
  const Value turned = interleaved
                           ? reshape(stack(halves, 4), {x.dim(0), x.dim(1), x.dim(2), 2 * pairs})
                           : concat(halves, 3);
  return concat({turned, slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

}  // namespace rabbet
