// Float32 constants that are only float16 or bfloat16 ones, widened.
#pragma once

#include "ir/constant.h"

namespace rabbet {

// True if the Map is one cast from float16 or bfloat16 to float32.
bool widens_exactly(const Map& map);

// The half type, if the recipe is views, reshapes and concats around casts from that one type.
// Otherwise the constant's own.
DType narrow_dtype(const Constant& constant);

inline int64_t narrow_bytes(const Constant& constant) {
  return constant.type().size() * static_cast<int64_t>(size_of(narrow_dtype(constant)));
}

// The same numbers in `narrow_dtype`: the recipe without its casts. Nothing large is read.
Constant narrow_source(const Constant& constant);

}  // namespace rabbet
