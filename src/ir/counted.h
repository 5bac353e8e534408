// A rewrite would pin a derived value, so for an extent that varies these count ones in the run.
// They give int32.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

inline Value ones(Builder& builder, Extent extent) {
  return broadcast_to(integer_scalar(builder, 1, DType::i32), {extent});
}

inline Value counted_positions(Builder& builder, Extent extent, int64_t axis, int64_t rank = 4) {
  if (!extent.varies()) return positions(builder, extent, axis, rank, DType::i32);
  return along(emit(Prefix{.axis = 0, .exclusive = true}, {ones(builder, extent)}), axis, rank);
}

inline Value counted(Builder& builder, Extent extent) {
  return extent.varies() ? reduce(Reduce::Kind::sum, ones(builder, extent), {0}, false)
                         : integer_scalar(builder, extent, DType::i32);
}

}  // namespace rabbet
