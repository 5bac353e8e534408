// What each element type holds, and conversion to and from one wide scalar.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet {

constexpr int kPublicDTypeCount = static_cast<int>(DType::string) + 1;
// Strings inside a graph, which never holds DType::string. See string_table.h.
constexpr auto kInterned = static_cast<DType>(kPublicDTypeCount);
constexpr int kDTypeCount = kPublicDTypeCount + 1;
inline DType in_graph(DType dtype) { return dtype == DType::string ? kInterned : dtype; }
inline DType in_public(DType dtype) { return dtype == kInterned ? DType::string : dtype; }

bool is_float(DType dtype);
bool is_signed(DType dtype);  // Signed integers alone.
inline bool is_integer(DType dtype) {
  return !is_float(dtype) && dtype != DType::boolean && in_public(dtype) != DType::string;
}
int bits_of(DType dtype);

// One element, widened: `real` for the float types, `whole` for the others (uint64 by its bits).
union Scalar {
  double real;
  int64_t whole;
};

// The finite range. The highest uint64 comes as its bits.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

// Addresses need no alignment.
Scalar load(DType dtype, const void* address);
void store(DType dtype, void* address, Scalar value);
// `count` elements, `stride` elements apart.
void load(DType dtype, const void* address, int64_t stride, int64_t count, Scalar* values);

// As a cast does it. Floats round to nearest even and overflow to infinity, or to NaN in types with
// no infinity. A float becomes an integer toward zero, saturating, and NaN becomes 0. Integers
// wrap.
Scalar convert(Scalar value, DType from, DType to);
inline Scalar scalar(double value, DType dtype) {
  return convert({.real = value}, DType::f64, dtype);
}
inline double real(Scalar value, DType dtype) { return convert(value, dtype, DType::f64).real; }

}  // namespace rabbet
