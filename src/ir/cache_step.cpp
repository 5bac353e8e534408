#include "ir/cache_step.h"

#include "ir/rotary.h"

namespace rabbet {

Value replace_rows(Value cache, Value update, Value lines, Value places) {
  const int64_t axis = places.rank() - 1;
  const Extent capacity = cache.dim(axis);
  const Extent all = count(cache.shape(), 0, axis + 1), rows = count(update.shape(), 0, axis + 1);
  const Extent width = count(cache.shape(), axis + 1, cache.rank());
  // A place beyond its line must not land in the next, so it is sent beyond them all.
  const Value at = where((places >= 0) & (places < capacity), lines * capacity + places, all);
  const Value written =
      emit(Scatter{Scatter::Kind::replace},
           {reshape(cache, {all, width}), reshape(at, {rows}), reshape(update, {rows, width})});
  return reshape(written, cache.shape());
}

Value append_rows(Value cache, Value rows, Value slots, Value starts) {
  Builder& builder = cache.builder();
  const Extent caches = cache.dim(0), groups = cache.dim(1);
  const Value slot = along(where((slots >= 0) & (slots < caches), slots, caches), 0, 3);
  return replace_rows(cache, cast(rows, cache.dtype()),
                      slot * groups + positions(builder, groups, 1, 3),
                      along(starts, 0, 3) + positions(builder, rows.dim(2), 2, 3));
}

std::vector<Value> write_and_attend(const CacheStep& op, std::span<const Value> operands) {
  using enum CacheStep::Operand;
  const auto turned = [&](Value x) {
    return op.turns ? rotate_pairs(x, operands[kCos], operands[kSin], /*interleaved=*/false) : x;
  };
  const Value q = operands[kQ], slots = operands[kSlots], starts = operands[kStarts];
  const Value keys = append_rows(operands[kKeys], turned(operands[kK]), slots, starts);
  const Value values = append_rows(operands[kValues], operands[kV], slots, starts);
  const CacheAttention attention{.scale = op.scale, .has_slots = true, .window = op.window};
  const Value lengths = cast(starts + q.dim(2), DType::i32);
  return {emit(attention, {turned(q), keys, values, lengths, slots}), keys, values};
}

}  // namespace rabbet
