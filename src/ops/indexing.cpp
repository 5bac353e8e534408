#include "ops/indexing.h"

#include "ops/checks.h"

namespace rabbet {

Value one_hot(Value indices, int64_t depth, int64_t axis, Value on, Value off) {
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

Value write_rows(Value cache, Value update, Value places) {
  expect_min_rank(update, places.rank(), "the update");
  const Shape rows(update.shape().begin(), update.shape().begin() + places.rank());
  std::vector<Value> coordinates;
  for (int64_t axis = 0; axis + 1 < places.rank(); ++axis) {
    coordinates.push_back(
        broadcast_to(positions(cache.builder(), rows[axis], axis, places.rank()), rows));
  }
  coordinates.push_back(broadcast_to(places, rows));
  return scatter_nd(cache, stack(coordinates, -1), update, Scatter::Kind::replace);
}

}  // namespace rabbet
