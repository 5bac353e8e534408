#include "ir/cache_step.h"

namespace rabbet {
namespace {

// (a, b) cos + (b, a) (-sin, sin), which is one Map.
Value turned_halves(Value x, Value cos, Value sin) {
  const int64_t pairs = cos.dim(2);
  const auto spread = [&](Value angles) {
    return reshape(angles, {x.dim(0), 1, x.dim(2), 1, pairs});
  };
  const Value front = slice(x, 3, 0, 2 * pairs);
  const Value halves = reshape(front, {x.dim(0), x.dim(1), x.dim(2), 2, pairs});
  const Value y =
      halves * spread(cos) + slice(halves, 3, 1, 2, -1) * concat({-spread(sin), spread(sin)}, 3);
  return concat({reshape(y, front.shape()), slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

// Where the new rows go among all the rows of a cache [P,G,T,D], as [B*G*S].
Value rows_in(Value cache, Value slots, Value starts, int64_t tokens) {
  const int64_t groups = cache.dim(1), capacity = cache.dim(2);
  const Value slot = along(slots, 0, 3);
  const Value place = along(starts, 0, 3) + positions(cache.builder(), tokens, 2, 3);
  const Value line = slot * groups + positions(cache.builder(), groups, 1, 3);
  // A place beyond its line must not land in the next, so it is sent beyond them all.
  const Value fits = (place >= 0) & (place < capacity) & (slot >= 0) & (slot < cache.dim(0));
  return reshape(where(fits, line * capacity + place, cache.dim(0) * groups * capacity), {-1});
}

Value with_rows(Value cache, Value at, Value rows) {
  const auto listed = [](Value x) { return reshape(x, {count(x.shape(), 0, 3), x.dim(3)}); };
  const Value written =
      emit(Scatter{Scatter::Kind::replace}, {listed(cache), at, listed(cast(rows, cache.dtype()))});
  return reshape(written, cache.shape());
}

}  // namespace

std::vector<Value> write_and_attend(const CacheStep& op, std::span<const Value> operands) {
  using Step = CacheStep;
  const auto turned = [&](Value x) {
    return op.turns ? turned_halves(x, operands[Step::kCos], operands[Step::kSin]) : x;
  };
  const Value q = operands[Step::kQ], slots = operands[Step::kSlots],
              starts = operands[Step::kStarts];
  const Value at = rows_in(operands[Step::kKeys], slots, starts, q.dim(2));
  const Value keys = with_rows(operands[Step::kKeys], at, turned(operands[Step::kK]));
  const Value values = with_rows(operands[Step::kValues], at, operands[Step::kV]);
  const CacheAttention attention{.scale = op.scale, .has_slots = true, .window = op.window};
  const Value lengths = cast(starts + q.dim(2), DType::i32);
  return {emit(attention, {turned(q), keys, values, lengths, slots}), keys, values};
}

}  // namespace rabbet
