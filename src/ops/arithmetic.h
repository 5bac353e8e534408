// Short forms that many formulas use.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// The type in which to do the arithmetic of `dtype` when rounding each step would lose too much.
inline DType working_type(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }
inline Value widened(Value x) { return cast(x, working_type(x.dtype())); }
// Either may be absent.
inline Value plus(Value x, Value term) { return term ? x + term : x; }
inline Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }
inline Value sum(Value x, Dims axes, bool keep_axes = true) {
  return reduce(Reduce::Kind::sum, x, std::move(axes), keep_axes);
}
inline Value mean(Value x, Dims axes) { return reduce(Reduce::Kind::mean, x, std::move(axes)); }

}  // namespace rabbet
