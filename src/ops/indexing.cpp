#include "ops/indexing.h"

#include "base/error.h"
#include "ir/cache_step.h"
#include "ops/checks.h"

namespace rabbet {

Value one_hot(Value indices, Extent depth, int64_t axis, Value on, Value off) {
  const Value classes = positions(indices.builder(), depth, axis, indices.rank(), indices.dtype());
  return where(equal(indices, classes), on, off);
}

Value reverse_sequence(Value x, Value lengths, int64_t batch_axis, int64_t time_axis) {
  time_axis = normal_axis(time_axis, x.rank());
  lengths = along(lengths, batch_axis, x.rank());
  const Value time = positions(x.builder(), x.dim(time_axis), time_axis, x.rank(), lengths.dtype());
  const Value source = where(time < lengths, lengths - 1 - time, time);
  return gather_elements(x, broadcast_to(source, x.shape()), time_axis);
}

// A binary search. The answer lies between `first` and `first + left`.
Value count_below(Value sorted, Value x, bool strictly) {
  Value first = full(x.builder(), DType::i32, Shape(x.rank(), 1), 0);
  for (int64_t left = sorted.dim(-1); left > 0;) {
    const int64_t step = std::max<int64_t>(left / 2, 1);
    const Value at = first + Extent(step - 1);
    const Value found = sorted.rank() == 1
                            ? gather(sorted, at, 0)
                            : gather_elements(sorted, broadcast_to(at, x.shape()), 1);
    first = where(strictly ? found < x : found <= x, first + Extent(step), first);
    left -= step;
  }
  return broadcast_to(first, x.shape());
}

Value unwrapped(Value indices, Extent extent) { return where(indices < 0, extent, indices); }

Value write_rows(Value cache, Value update, Value places) {
  const int64_t axis = places.rank() - 1;
  Extents expected = cache.shape();
  expect_min_rank(cache, places.rank(), "the cache");
  expect_rank(update, cache.rank(), "the update");
  expected[axis] = update.dim(axis);
  if (update.shape() != expected) {
    fail("the update {} does not fit the cache {}", text(update.type()), text(cache.type()));
  }
  const Extents outer = expected.part(0, axis);
  const Value lines = reshape(positions(cache.builder(), count(outer)), outer);
  return replace_rows(cache, update, unsqueeze(lines, axis), places);
}

}  // namespace rabbet
