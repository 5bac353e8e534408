// Operators that read or write at positions that the data gives.
#include "ops/indexing.h"
#include "formats/tflite/operators.h"
#include "ir/evaluate.h"
#include "ops/quantized.h"

namespace rabbet::tflite {
namespace {

Value indices(const Call& call, size_t i) {
  const Value x = call.stored(i);
  if (!is_integer(x.dtype())) fail("input {} must hold indices, but is {}", i, text(x.type()));
  return x.dtype() == DType::i64 ? x : cast(x, DType::i32);
}

// 0, 1, ... along one axis of `x`.
Value places(Value x, int64_t axis, DType dtype) {
  return positions(x.builder(), x.dim(axis), normal_axis(axis, x.rank()), x.rank(), dtype);
}

// The integers are gathered first, with their scales, so a table is never widened whole.
Value looked_up(const Call& call, size_t table, Value at, int64_t axis) {
  const TensorDef& tensor = call.input(table);
  const Value stored = call.stored(table);
  const Value rows = gather(stored, at, axis);
  if (!tensor.scale || call.output().type.dtype == stored.dtype()) return rows;
  if (tensor.block_size > 0) {
    const Value scale = call.builder().constant(tensor.scale);
    return gather_dequantized({stored, scale, literal(stored, 0), -1, tensor.block_size}, at, axis);
  }
  const auto follow = [&](Value parameter) {
    if (parameter.rank() == 0) return parameter;
    if (parameter.dim(axis) > 1) return gather(parameter, at, axis);
    return gather(parameter, full(call.builder(), DType::i32, Shape(at.rank(), 1), 0), axis);
  };
  const StoredValue whole = call.operand(table);
  const DType dtype = call.weights(table).stored.dtype();
  return dequantize(bitcast(rows, dtype), follow(whole.scale), follow(cast(whole.zero, dtype)));
}

Results gather_slices(const Call& call) {
  const Value data = call[0], at = indices(call, 1);
  const int64_t axis = normal_axis(call.option(kGatherOptions.axis), data.rank());
  int64_t batch = call.option(kGatherOptions.batch_dims);
  if (batch < 0) batch += at.rank();
  if (batch == 0) return looked_up(call, 0, at, axis);
  if (batch < 0 || batch > axis || batch > at.rank()) {
    fail("batch_dims {} does not fit axis {} and indices {}", batch, axis, text(at.shape()));
  }
  const Extents& from = data.shape();
  const Extent batches = count(from, 0, batch);
  const Value rows = reshape(
      data, {batches, count(from, batch, axis), from[axis], count(from, axis + 1, from.size())});
  const Value points = reshape(at, {batches, count(at.shape(), batch, at.rank()), 1});
  Extents shape = from.part(0, axis);
  shape.insert(shape.end(), at.shape().begin() + batch, at.shape().end());
  shape.insert(shape.end(), from.begin() + axis + 1, from.end());
  return reshape(move_axis(gather_nd(move_axis(rows, 2, 1), points, 1), 1, 2), shape);
}

Results embedding_lookup(const Call& call) { return looked_up(call, 1, indices(call, 0), 0); }
Results gather_points(const Call& call) { return gather_nd(call[0], indices(call, 1)); }

// lookups, keys, values -> the rows that were found, or zeros; and 1 for each hit.
Results hashtable_lookup(const Call& call) {
  const Value given = of_rank(call[1], 1, "the keys");
  const ValueList keys = call.builder().add(TopK{0, given.size(), false}, {&given, 1});
  const Value place = minimum(count_below(keys[0], call[0], true), given.size() - 1);
  const Value hits = equal(gather(keys[0], place, 0), call[0]);
  const Value rows = gather(call[2], gather(keys[1], place, 0), 0);
  return {where(along(hits, 0, rows.rank()), rows, 0), cast(hits, DType::u8)};
}

Results scatter_points(const Call& call) {
  const Value zeros = full(call.builder(), call[1].dtype(), call.integers(2), 0);
  return scatter_nd(zeros, indices(call, 0), call[1],
                    zeros.dtype() == DType::boolean ? Scatter::Kind::max : Scatter::Kind::add);
}

// indices, shape, values, default
Results sparse_to_dense(const Call& call) {
  Value points = indices(call, 0);
  if (points.rank() < 2) points = reshape(points, {-1, 1});
  return scatter_nd(broadcast_to(reshape(call[3], {}), call.integers(1)), points,
                    broadcast_to(call[2], {points.dim(0)}), Scatter::Kind::replace);
}

// indices, depth, on, off
Results one_hot_of(const Call& call) {
  const int64_t rank = call[0].rank() + 1;
  const int64_t axis = normal_axis(call.option(kOneHotOptions.axis), rank);
  const Value at = unsqueeze(indices(call, 0), axis);
  return where(is_hot(at, call.scalar(1), axis), reshape(call[2], {}), reshape(call[3], {}));
}

Results reverse_sequences(const Call& call) {
  const Value x = call[0];
  return reverse_sequence(x, indices(call, 1), call.option(kReverseSequenceOptions.batch_dim),
                          call.option(kReverseSequenceOptions.seq_dim));
}

Results matrix_diag(const Call& call) {
  const Value rows = unsqueeze(call[0], -1), columns = unsqueeze(call[0], -2);
  return where(equal(places(rows, -2, DType::i32), places(columns, -1, DType::i32)), columns, 0);
}

Results matrix_set_diag(const Call& call) {
  const Value x = call[0], diagonal = unsqueeze(call[1], -1);
  Extents none(diagonal.rank()), after = none;
  after[normal_axis(-2, diagonal.rank())] = x.dim(-2) - diagonal.dim(-2);
  return where(equal(places(x, -2, DType::i32), places(x, -1, DType::i32)),
               pad(diagonal, none, after), x);
}

// Rows with a negative id are dropped, by way of an extra segment.
Value segments(Value data, Value ids, Extent size, Scatter::Kind kind) {
  if (ids.rank() > data.rank() || size < 0) {
    fail("ids {} do not cut {} into {} segments", text(ids.shape()), text(data.shape()), size);
  }
  const DType dtype = data.dtype();
  const double start = kind == Scatter::Kind::max   ? rabbet::real(lowest(dtype), dtype)
                       : kind == Scatter::Kind::min ? rabbet::real(highest(dtype), dtype)
                                                    : kind == Scatter::Kind::mul;
  Extents shape{checked_add(size, 1)};
  shape.insert(shape.end(), data.shape().begin() + ids.rank(), data.shape().end());
  const Value rows = unsqueeze(maximum(ids + 1, 0), -1);
  return slice(scatter_nd(full(data.builder(), dtype, shape, start), rows, data, kind), 0, 1, size);
}

Results segment_sum(const Call& call) {
  const Value ids = of_rank(indices(call, 1), 1, "the ids");
  const Extent last = ids.size() > 0 ? need_extents(pick(ids, 0, ids.size() - 1))[0] : Extent(-1);
  return segments(call[0], ids, checked_add(last, 1), Scatter::Kind::add);
}

template <Scatter::Kind kind>
Results unsorted_segments(const Call& call) {
  return segments(call[0], indices(call, 1), call.scalar(2), kind);
}

// The start is moved so that the update fits. Whole rows are written, from the last axis on which
// the update is smaller.
Results dynamic_update_slice(const Call& call) {
  const Value x = call[0], update = of_rank(call[1], x.rank(), "the update");
  int64_t axes = x.rank();
  while (axes > 0 && update.dim(axes - 1) == x.dim(axes - 1)) --axes;
  if (axes == 0) return update;
  const DType dtype = x.size() <= INT32_MAX ? DType::i32 : DType::i64;
  Value rows = full(call.builder(), dtype, {}, 0);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Extent room = x.dim(axis) - update.dim(axis);
    if (room < 0) fail("the update {} does not fit {}", text(update.shape()), text(x.shape()));
    const Value start = cast(clamp(cast(pick(call[2], 0, axis), DType::i64), 0, room), dtype);
    rows = rows * x.dim(axis) + start;
    if (axis + 1 < axes)
      rows = rows + positions(call.builder(), update.dim(axis), axis, axes, dtype);
  }
  return replace_runs(x, update, with_rank(rows, axes));
}

constexpr Operator kIndexingTable[] = {
    {"GATHER", 36, gather_slices, &kGatherOptions, Domain::stored},
    {"GATHER_ND", 107, gather_points, nullptr, Domain::stored},
    {"EMBEDDING_LOOKUP", 7, embedding_lookup, nullptr, Domain::stored},
    {"HASHTABLE_LOOKUP", 10, hashtable_lookup, nullptr, Domain::stored},
    {"SCATTER_ND", 122, scatter_points, nullptr, Domain::numbers},
    {"SPARSE_TO_DENSE", 68, sparse_to_dense, nullptr, Domain::stored},
    {"ONE_HOT", 85, one_hot_of, &kOneHotOptions, Domain::stored},
    {"REVERSE_SEQUENCE", 112, reverse_sequences, &kReverseSequenceOptions, Domain::stored},
    {"MATRIX_DIAG", 113, matrix_diag, nullptr, Domain::numbers},
    {"MATRIX_SET_DIAG", 115, matrix_set_diag, nullptr, Domain::stored},
    {"SEGMENT_SUM", 125, segment_sum},
    {"UNSORTED_SEGMENT_SUM", 155, unsorted_segments<Scatter::Kind::add>},
    {"UNSORTED_SEGMENT_PROD", 153, unsorted_segments<Scatter::Kind::mul>},
    {"UNSORTED_SEGMENT_MAX", 154, unsorted_segments<Scatter::Kind::max>},
    {"UNSORTED_SEGMENT_MIN", 157, unsorted_segments<Scatter::Kind::min>},
    {"DYNAMIC_UPDATE_SLICE", 151, dynamic_update_slice, nullptr, Domain::stored},
};

}  // namespace

const Operators kIndexing = kIndexingTable;

}  // namespace rabbet::tflite
