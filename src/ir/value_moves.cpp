// Formulas that move and index elements.
#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"

namespace rabbet {
namespace {

// In elements. So few may be a shape, whose arithmetic is folded.
constexpr int64_t kMostViewedWhole = 64;
// Fewer elements than these are slow to copy as one run.
constexpr int64_t kShortRun = 16;

Value evenly_spaced(Builder& builder, Extent start, Extent extent, int64_t step) {
  const Value steps = positions(builder, extent);
  return start == 0 && step == 1 ? steps : steps * Extent(step) + start;
}

View whole(Value x) { return View::permutation(x.shape(), iota(x.rank())); }

// The element that position i, which may lie outside 0..n, stands for.
int64_t padding_source(int64_t i, int64_t n, PadMode mode) {
  const auto modulo = [i](int64_t period) { return (i % period + period) % period; };
  if (mode == PadMode::edge || n == 1) return std::clamp<int64_t>(i, 0, n - 1);
  if (mode == PadMode::wrap) return modulo(n);
  const int64_t period = mode == PadMode::reflect ? 2 * n - 2 : 2 * n;
  const int64_t phase = modulo(period);
  return phase < n ? phase : period - phase - (mode == PadMode::symmetric ? 1 : 0);
}

// `amount` elements of padding before an axis, or after it.
Value margin(Value x, int64_t axis, bool after, Extent amount, PadMode mode, Value fill) {
  Extents shape = x.shape();
  shape[axis] = amount;
  if (amount == 0) return full(x.builder(), x.dtype(), shape, 0);
  if (mode == PadMode::constant) return broadcast_to(reshape(fill, {}), shape);
  const Extent n = x.dim(axis);
  if (n == 0) fail("cannot pad an empty axis of {} with its own elements", text(x.type()));
  if (mode == PadMode::edge)
    return broadcast_to(slice(x, axis, after ? n - 1 : Extent(0), 1), shape);
  if (amount < n) {
    if (mode == PadMode::wrap) return slice(x, axis, after ? Extent(0) : n - amount, amount);
    const int64_t skipped = mode == PadMode::reflect ? 1 : 0;
    return slice(x, axis, after ? n - 1 - skipped : amount - 1 + skipped, amount, -1);
  }
  spend_table(amount, sizeof(int64_t));
  Dims sources(count(Dims{amount}));
  const int64_t first = after ? n : -amount;
  for (int64_t i = 0; i < std::ssize(sources); ++i) sources[i] = padding_source(first + i, n, mode);
  return gather(x, integers(x.builder(), sources), axis);
}

// Counts a negative index from the end; fails if it is out of range.
Extent checked_place(Extent index, Extent extent) {
  if (index < -extent || index >= extent) checked_index(index, extent);
  return index < 0 ? index + extent : index;
}

// x with an extent of 1 along the axes over which it is only repeated.
Value unrepeated(Value x) {
  const Node* node = x.producer();
  if (node == nullptr || node->as<View>() == nullptr) return x;
  View view = *node->as<View>();
  for (size_t i = 0; i < view.axes.size(); ++i) {
    if (view.axes[i] < 0) view.shape[i] = 1;
  }
  return emit(std::move(view), {Value(x.builder(), node->inputs[0])});
}

// The flat position, in a tensor of some `extents`, of each element of `indices` at this `shape`.
Value element_positions(const Extents& extents, Value indices, const Extents& shape, int64_t axis) {
  const int64_t rank = indices.rank();
  if (rank == 1) return broadcast_to(indices, shape);
  // What the other axes add is worked out once for each line of indices.
  const Extents strides = dense_strides(extents);
  Value line = integer_scalar(indices.builder(), 0);
  for (int64_t i = 0; i < rank; ++i) {
    if (i == axis || shape[i] == 1) continue;
    if (count(shape) > 0) checked_place(shape[i] - 1, extents[i]);
    line = line + positions(indices.builder(), shape[i], i, rank) * strides[i];
  }
  const Extent extent = extents[axis], size = count(extents);
  Value place = cast(indices, DType::i64);
  place = where(place < 0, place + extent, place);
  // As in `flat_index`.
  const Value flat = where((place >= 0) & (place < extent), place * strides[axis] + line, size);
  return broadcast_to(size <= INT32_MAX ? cast(flat, DType::i32) : flat, shape);
}

// Elements that are indexed along one axis, as the rows of a Gather or a Scatter.
struct IndexedRows {
  Value data, at;
  int64_t axis;
};

// The last axes stay whole where the indices only repeat along them, and with `outer` the first.
IndexedRows element_rows(Value data, Value indices, int64_t axis, bool outer) {
  if (indices.rank() != data.rank()) {
    fail("expected indices of rank {}, found {}", data.rank(), text(indices.type()));
  }
  axis = normal_axis(axis, data.rank());
  const Value few = unrepeated(indices);
  const auto stays = [&](int64_t i) { return few.dim(i) == 1 && indices.dim(i) == data.dim(i); };
  int64_t first = 0, end = data.rank();
  while (outer && first < axis && stays(first)) ++first;
  while (end - 1 > axis && stays(end - 1)) --end;
  const Extents extents = data.shape().part(first, end);
  Extents rows = data.shape();
  rows.erase(rows.begin() + first + 1, rows.begin() + end);
  rows[first] = count(extents);
  return {reshape(data, rows),
          element_positions(extents, reshape(few, few.shape().part(first, end)),
                            indices.shape().part(first, end), axis - first),
          first};
}

// Whether there are so many indices, each for an element of its own, that their flat positions
// would cost more than the move.
bool are_many_and_distinct(Value data, Value indices) {
  constexpr int64_t kMany = 256;
  const auto few = [](Extent extent) { return always_equal(extent, 1); };
  if (indices.rank() != data.rank() || indices.rank() < 2 || indices.is_known() ||
      (indices.dtype() != DType::i32 && indices.dtype() != DType::i64) || data.size() > INT32_MAX ||
      indices.size().typical() < kMany) {
    return false;
  }
  const Value once = unrepeated(indices);
  return std::ranges::equal(once.shape(), indices.shape(), {}, few, few);
}

// `rows` with those that `at` names combined with `updates`.
Value scatter_rows(Value rows, Value at, Value updates, Scatter::Kind kind) {
  Extents shape = rows.shape();
  shape[0] = at.size();
  return emit(Scatter{kind}, {rows, reshape(at, {at.size()}), reshape(updates, shape)});
}

// `data` with its indexed axes as one, and the row of that which each point names.
std::pair<Value, Value> point_rows(Value data, Value indices, int64_t batch) {
  const int64_t depth = indices.dim(-1);
  if (batch < 0 || batch >= indices.rank() || batch + depth > data.rank() || batch + depth == 0) {
    fail("the indices {} do not fit {}", text(indices.type()), text(data.type()));
  }
  std::vector<Value> coordinates(batch + depth);
  for (int64_t i = 0; i < batch + depth; ++i) {
    coordinates[i] = i < batch ? positions(data.builder(), indices.dim(i), i, indices.rank() - 1)
                               : pick(indices, -1, i - batch);
  }
  const Extents extents = data.shape().part(0, batch + depth);
  Extents rows = data.shape().part(batch + depth - 1, data.rank());
  rows[0] = count(extents);
  return {reshape(data, rows), flat_index(coordinates, extents)};
}

}  // namespace

Value reshape(Value x, Extents shape) {
  if (const auto open = std::ranges::find(shape, Extent(-1)); open != shape.end()) {
    *open = 1;
    const Extent rest = count(shape);
    *open = -1;
    if (rest == 0 || x.size() % rest != 0)
      fail("cannot reshape {} to {}", text(x.shape()), text(shape));
    *open = x.size() / rest;
  }
  return shape == x.shape() ? x : emit(Reshape{std::move(shape)}, {x});
}

Value with_rank(Value x, int64_t rank) {
  if (x.rank() == rank) return x;
  if (x.rank() > rank) fail("expected at most {} axes, found {}", rank, text(x.type()));
  Extents shape(rank - x.rank(), 1);
  shape.insert(shape.end(), x.shape().begin(), x.shape().end());
  return reshape(x, std::move(shape));
}

Value along(Value x, int64_t axis, int64_t rank) {
  Extents shape(rank, 1);
  shape[normal_axis(axis, rank)] = x.size();
  return reshape(x, std::move(shape));
}

Value squeeze(Value x, int64_t axis) {
  if (x.dim(axis) != 1) fail("cannot squeeze axis {} of {}", axis, text(x.shape()));
  Extents shape = x.shape();
  shape.erase(shape.begin() + normal_axis(axis, x.rank()));
  return reshape(x, std::move(shape));
}

Value unsqueeze(Value x, int64_t axis) {
  Extents shape = x.shape();
  shape.insert(shape.begin() + normal_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Value transpose(Value x, const Dims& order) {
  const Dims axes = iota(x.rank());
  if (order == axes) return x;
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
    fail("{} is no order of the axes of {}", text(order), text(x.type()));
  }
  return emit(View::permutation(x.shape(), order), {x});
}

Value move_axis(Value x, int64_t from, int64_t to) {
  from = normal_axis(from, x.rank());
  Dims order = iota(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normal_axis(to, x.rank()), from);
  return transpose(x, order);
}

Value slice(Value x, int64_t axis, Extent start, Extent extent, int64_t step) {
  axis = normal_axis(axis, x.rank());
  // A view that varies would have all of a constant copied in each run.
  if (x.constant() && x.size() > kMostViewedWhole && (start.varies() || extent.varies()) &&
      extent > 0 && start >= 0) {
    const Extent last = start + (extent - 1) * step;
    if (start < x.dim(axis) && last >= 0 && last < x.dim(axis))
      return gather(x, evenly_spaced(x.builder(), start, extent, step), axis);
  }
  View view = whole(x);
  view.starts[axis] = start;
  view.shape[axis] = extent;
  view.steps[axis] = extent > 1 ? step : 1;
  return emit(std::move(view), {x});
}

Value pick(Value x, int64_t axis, Extent index) {
  return squeeze(slice(x, axis, checked_place(index, x.dim(axis)), 1), axis);
}

Value broadcast_to(Value x, const Extents& shape) {
  x = with_rank(x, std::ssize(shape));
  if (x.shape() == shape) return x;
  View view = whole(x);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (view.shape[i] == shape[i]) continue;
    if (view.shape[i] != 1) fail("cannot broadcast {} to {}", text(x.shape()), text(shape));
    view.shape[i] = shape[i];
    view.axes[i] = -1;
    view.steps[i] = 0;
  }
  return emit(std::move(view), {x});
}

Value tile(Value x, const Extents& repeats) {
  if (std::ssize(repeats) != x.rank())
    fail("cannot repeat {} by {}", text(x.shape()), text(repeats));
  // Short runs are repeated first, so that the other axes repeat long ones.
  const auto is_repeated = [](Extent n) { return n != 1; };
  const int64_t last =
      repeats.rend() - std::find_if(repeats.rbegin(), repeats.rend(), is_repeated) - 1;
  if (std::ranges::count_if(repeats, is_repeated) > 1 &&
      count(x.shape(), last, x.rank()).typical() < kShortRun) {
    Extents inner(x.rank(), 1), outer = repeats;
    std::swap(inner[last], outer[last]);
    return tile(tile(x, inner), outer);
  }
  Extents spread;
  Extents repeated;
  Extents result;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (repeats[i] != 1) {
      spread.push_back(1);
      repeated.push_back(repeats[i]);
    }
    spread.push_back(x.dim(i));
    repeated.push_back(x.dim(i));
    result.push_back(checked_mul(repeats[i], x.dim(i)));
  }
  return reshape(broadcast_to(reshape(x, spread), repeated), result);
}

Value concat(std::span<const Value> parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  return parts[0].builder().add(Concat{normal_axis(axis, parts[0].rank())}, parts)[0];
}

Value stack(std::span<const Value> parts, int64_t axis) {
  std::vector<Value> layers(parts.begin(), parts.end());
  for (Value& layer : layers) layer = unsqueeze(layer, axis);
  return concat(layers, axis);
}

Value pad(Value x, const Extents& before, const Extents& after, PadMode mode, Value fill) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail("cannot pad {} by {} and {}", text(x.shape()), text(before), text(after));
  }
  if (fill && fill.size() != 1) fail("expected one padding value, found {}", text(fill.type()));
  Pad op{before, after};
  for (int64_t i = 0; i < x.rank(); ++i) {
    const Extent head = std::min<Extent>(before[i], 0);
    const Extent tail = std::min<Extent>(after[i], 0);
    if (head < 0 || tail < 0) {
      x = slice(x, i, checked_mul(head, -1), checked_add(checked_add(x.dim(i), head), tail));
    }
    op.before[i] -= head;
    op.after[i] -= tail;
  }
  if (mode == PadMode::constant && (!fill || fill.constant())) {
    if (fill) op.fill = element(cast(fill, x.dtype()).constant().load(), 0);
    return emit(std::move(op), {x});
  }
  check_tensor(x.dtype(), infer(op, std::array{&x.form()})[0].shape.present());
  for (int64_t i = 0; i < x.rank(); ++i) {
    x = concat({margin(x, i, false, op.before[i], mode, fill), x,
                margin(x, i, true, op.after[i], mode, fill)},
               i);
  }
  return x;
}

Value gather(Value data, Value indices, int64_t axis) {
  axis = normal_axis(axis, data.rank());
  if (is_integer(indices.dtype()) && indices.dtype() != DType::i32)
    indices = cast(indices, DType::i64);
  if (!indices.constant() || (data.constant() && data.rank() == 1) || indices.size() == 0 ||
      !is_integer(indices.dtype())) {
    return emit(Gather{axis}, {data, indices});
  }
  // Known indices that are evenly spaced are a slice.
  Dims at = need_integers(indices);
  const auto [lowest, highest] = std::ranges::minmax(at);
  for (const int64_t index : {lowest, highest}) checked_place(index, data.dim(axis));
  if (lowest < 0 && highest >= 0) {
    if (data.dim(axis).varies()) return emit(Gather{axis}, {data, indices});
    for (int64_t& index : at) index = checked_index(index, data.dim(axis));
  }
  const int64_t step = at.size() > 1 ? at[1] - at[0] : 1;
  if (step == 0 || std::adjacent_find(at.begin(), at.end(), [&](int64_t a, int64_t b) {
                     return b - a != step;
                   }) != at.end()) {
    return emit(Gather{axis}, {data, indices});
  }
  Extents shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  const Extent start = checked_place(at[0], data.dim(axis));
  return reshape(slice(data, axis, start, std::ssize(at), step), std::move(shape));
}

Value flat_index(std::span<const Value> coordinates, const Extents& extents) {
  if (coordinates.empty()) fail("a scalar cannot be indexed");
  if (coordinates.size() == 1) return coordinates[0];
  // A point outside the tensor is sent to the first position beyond it, which fails the run.
  const Extents strides = dense_strides(extents);
  Value flat;
  Value valid;
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const Extent extent = extents[i];
    Value c = cast(coordinates[i], DType::i64);
    c = where(c < 0, c + extent, c);
    const Value inside = (c >= 0) & (c < extent);
    const Value term = c * strides[i];
    flat = flat ? flat + term : term;
    valid = valid ? valid & inside : inside;
  }
  return where(valid, flat, count(extents));
}

Value gather_elements(Value data, Value indices, int64_t axis) {
  if (are_many_and_distinct(data, indices))
    return emit(GatherElements{normal_axis(axis, data.rank())}, {data, indices});
  const IndexedRows rows = element_rows(data, indices, axis, true);
  return gather(rows.data, rows.at, rows.axis);
}

Value scatter_elements(Value data, Value indices, Value updates, int64_t axis, Scatter::Kind kind) {
  if (indices.shape() != updates.shape()) {
    fail("expected updates of shape {}, found {}", text(indices.shape()), text(updates.shape()));
  }
  if (are_many_and_distinct(data, indices))
    return emit(ScatterElements{normal_axis(axis, data.rank()), kind}, {data, indices, updates});
  const IndexedRows rows = element_rows(data, indices, axis, false);
  return reshape(scatter_rows(rows.data, rows.at, updates, kind), data.shape());
}

Value gather_nd(Value data, Value indices, int64_t batch) {
  const auto [rows, at] = point_rows(data, indices, batch);
  return gather(rows, at, 0);
}

Value scatter_nd(Value data, Value indices, Value updates, Scatter::Kind kind) {
  const auto [rows, at] = point_rows(data, indices, 0);
  return reshape(scatter_rows(rows, at, updates, kind), data.shape());
}

}  // namespace rabbet
