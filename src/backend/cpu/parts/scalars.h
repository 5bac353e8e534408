// For kernels whose work is sequential or rare enough to be a plain typed loop.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/simd/reductions.h"
#include "base/dtype.h"

namespace rabbet::cpu {

// Booleans count as bytes, which is right for their order, max, min and product.
inline bool has_scalar_type(DType dtype) {
  using enum DType;
  return dtype == f32 || dtype == f64 || dtype == i32 || dtype == i64 || dtype == i8 ||
         dtype == u8 || dtype == boolean;
}

inline bool is_scalar_number(DType dtype) {
  return has_scalar_type(dtype) && dtype != DType::boolean;
}

// Calls `visit` with a zero of the C++ type.
template <class Visit>
void with_scalar_type(DType dtype, Visit visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f64) return visit(double{});
  if (dtype == DType::i32) return visit(int32_t{});
  if (dtype == DType::i64) return visit(int64_t{});
  if (dtype == DType::i8) return visit(int8_t{});
  visit(uint8_t{});
}

// Calls `visit` with the fold as a constant, so that a loop need not look at it.
template <class Visit>
void with_fold(Fold fold, Visit visit) {
  if (fold == Fold::sum) return visit(std::integral_constant<Fold, Fold::sum>());
  if (fold == Fold::product) return visit(std::integral_constant<Fold, Fold::product>());
  if (fold == Fold::max) return visit(std::integral_constant<Fold, Fold::max>());
  visit(std::integral_constant<Fold, Fold::min>());
}

template <class T>
T identity(Fold fold) {
  using Extremes = std::numeric_limits<T>;
  if (fold == Fold::max) return Extremes::has_infinity ? -Extremes::infinity() : Extremes::lowest();
  if (fold == Fold::min) return Extremes::has_infinity ? Extremes::infinity() : Extremes::max();
  return fold == Fold::product ? 1 : 0;
}

// Integers wrap, and a NaN gives NaN.
template <class T>
T folded(Fold fold, T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (fold == Fold::sum) return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
  if (fold == Fold::product) return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
  if (std::isnan(b)) [[unlikely]]
    return b;
  return fold == Fold::max ? std::max(a, b) : std::min(a, b);
}

}  // namespace rabbet::cpu
