#include "formats/decoder/exported/fixed_caches.h"

#include "formats/decoder/exported/replay.h"
#include "ir/cache_step.h"
#include "ops/attention.h"

namespace rabbet::decoder {

Value FixedCaches::past(size_t cache) {
  const Value copy = feed_.by_sequence(feed_.caches[cache]);
  caches_[copy.id()] = feed_.caches[cache];
  return copy;
}

Value FixedCaches::amend(std::string_view type, Value result) {
  if (type != "com.microsoft.GroupQueryAttention") return result;
  if (result.rank() == 4) return moved_to_caches(result);
  // The attention comes with its heads merged.
  Value y = result;
  while (y.producer() != nullptr && (y.producer()->as<Reshape>() || y.producer()->as<View>()))
    y = operand_of(y, 0);
  const Value moved = moved_to_caches(y);
  return is_same(moved, y) ? result : merge_heads(moved);
}

Value FixedCaches::moved_to_caches(Value result) {
  using enum CacheStep::Operand;
  if (result.producer() == nullptr || !result.producer()->as<CacheStep>()) return result;
  const Node step = *result.producer();
  ValueList operands;
  for (const ValueId id : step.inputs) operands.push_back({result.builder(), id});
  for (const size_t i : {kKeys, kValues}) {
    if (!caches_.contains(step.inputs[i])) return result;
    operands[i] = caches_[step.inputs[i]];
  }
  operands[kSlots] = feed_.slots;
  operands[kStarts] = feed_.position;
  const ValueList results = result.builder().add(step.op, operands);
  if (result.id() == step.outputs[0]) return results[0];
  const Value cache = results[result.id() == step.outputs[1] ? 1 : 2];
  const Value copy = feed_.by_sequence(cache);
  caches_[copy.id()] = cache;
  return copy;
}

Value FixedCaches::present(size_t cache, Value given) const {
  if (const auto found = caches_.find(given.id()); found != caches_.end()) return found->second;
  if (!feed_.is_batch) return given;
  // The layer was no CacheStep, and has written to the copy.
  const int64_t batch = given.dim(0), groups = given.dim(1);
  const Value lines = reshape(positions(given.builder(), batch * groups), {batch, groups, 1});
  const Value at = lines * given.dim(2) + unsqueeze(feed_.token_positions(), 1);
  const Value rows = gather(reshape(given, {-1, given.dim(3)}), at, 0);
  return append_rows(feed_.caches[cache], rows, feed_.slots, feed_.position);
}

}  // namespace rabbet::decoder
