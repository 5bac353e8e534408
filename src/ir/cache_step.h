// Writing rows to a cache, and CacheStep in simpler primitives.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// `cache` with each row of `update` written to one of its `lines`, which count all that lies before
// the last axis of `places`. The two broadcast, and one that does not exist fails the run.
Value replace_rows(Value cache, Value update, Value lines, Value places);

// cache[P,G,T,D] with rows[B,G,S,D], in its type, in cache slots[b] from starts[b] on.
Value append_rows(Value cache, Value rows, Value slots, Value starts);

std::vector<Value> write_and_attend(const CacheStep& op, std::span<const Value> operands);

}  // namespace rabbet
