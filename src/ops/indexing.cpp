#include "ops/indexing.h"

#include "base/error.h"
#include "ir/cache_step.h"
#include "ops/checks.h"

namespace rabbet {
namespace {

// For each row of the axes before `axis`, its number.
Value lines_of(Value cache, Value update, int64_t axis) {
  Extents expected = cache.shape();
  expect_min_rank(cache, axis + 1, "the cache");
  expect_rank(update, cache.rank(), "the update");
  expected[axis] = update.dim(axis);
  if (update.shape() != expected) {
    fail("the update {} does not fit the cache {}", text(update.type()), text(cache.type()));
  }
  const Extents outer = expected.part(0, axis);
  return unsqueeze(reshape(positions(cache.builder(), count(outer)), outer), axis);
}

}  // namespace

// Narrow numbers are compared twice as fast.
Value is_hot(Value indices, Extent depth, int64_t axis) {
  if (indices.dtype() == DType::i64 && depth <= INT32_MAX)
    indices = cast(clamp(indices, -1, depth), DType::i32);
  return equal(indices, positions(indices.builder(), depth, axis, indices.rank(), indices.dtype()));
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
  return replace_rows(cache, update, lines_of(cache, update, places.rank() - 1), places);
}

Value write_run(Value cache, Value update, Value starts) {
  const int64_t axis = starts.rank() - 1;
  const Value lines = lines_of(cache, update, axis);
  const Extent capacity = cache.dim(axis), all = count(cache.shape(), 0, axis + 1);
  const Value fits = (starts >= 0) & (starts <= capacity - update.dim(axis));
  return replace_runs(cache, update, lines * capacity + where(fits, starts, all));
}

Value replace_runs(Value data, Value updates, Value starts) {
  // Wider rows pay for an index each, and a loop joins plain Scatters so that they work in place.
  constexpr int64_t kMostWidth = 15;
  const int64_t axis = starts.rank() - 1;
  const Extent run = updates.dim(axis), width = count(data.shape(), axis + 1, data.rank());
  const Value rows = reshape(data, {count(data.shape(), 0, axis + 1), width});
  if (width.typical() <= kMostWidth && run.typical() > 1 && run > 0 && run <= rows.dim(0)) {
    const Value runs = reshape(updates, {starts.size(), run, width});
    return reshape(emit(ScatterRuns{}, {rows, reshape(starts, {starts.size()}), runs}),
                   data.shape());
  }
  const Value at = starts + positions(data.builder(), run, 0, 1, starts.dtype());
  return reshape(emit(Scatter{Scatter::Kind::replace},
                      {rows, reshape(at, {at.size()}), reshape(updates, {at.size(), width})}),
                 data.shape());
}

}  // namespace rabbet
