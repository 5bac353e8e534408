// Whole numbers that may differ from one input shape to the next, and lists of them.
#pragma once

#include <concepts>

#include <fmt/format.h>

#include "base/shape.h"

namespace rabbet {

// A number, or a formula of the thread's Trace with its present value. Arithmetic makes formulas,
// and a comparison records a guard. Turning one into an int64_t pins it, which is always right, but
// then each of its values is lowered anew.
class Extent {
 public:
  constexpr Extent(int64_t number = 0) : present_(number) {}
  operator int64_t() const { return formula_ == 0 ? present_ : pin(); }

  // In the simplest form that the guards so far allow.
  Extent settled() const { return formula_ == 0 ? *this : settle(); }
  bool varies() const { return settled().formula_ != 0; }
  // Equal keys mean equal numbers for every shape.
  uint64_t key() const;

  // These two record nothing. The first is for limits, and for choices that cannot change a result.
  int64_t present() const { return present_; }
  // For all other estimates: a magnitude that does not depend on the present shapes.
  int64_t typical() const;

 private:
  friend class Term;
  friend class Trace;
  friend class Valuation;
  friend bool are_equal(Extent a, Extent b);
  constexpr Extent(int64_t present, int32_t formula) : present_(present), formula_(formula) {}
  int64_t pin() const;
  Extent settle() const;

  int64_t present_;
  int64_t formula_ = 0;  // 0 for a plain number. It is so wide for the same reason as a Value's id.
};

// As int64_t has them, but sums and products wrap, and anything over 0 is 0.
Extent sum_of(Extent a, Extent b);
Extent product_of(Extent a, Extent b);
Extent quotient_of(Extent a, Extent b);
Extent remainder_of(Extent a, Extent b);
bool are_equal(Extent a, Extent b);
bool is_less(Extent a, Extent b);
// These two go by the formulas alone and record nothing, so false means "not always".
bool always_equal(Extent a, Extent b);
bool always_divides(Extent factor, Extent multiple);

// Templates, so that they win over the built-in operators, which would pin.
template <class A, class B>
concept WithExtent = (std::same_as<A, Extent> && (std::same_as<B, Extent> || std::integral<B>)) ||
                     (std::integral<A> && std::same_as<B, Extent>);

// clang-format off
template <class A, WithExtent<A> B> Extent operator+(A a, B b) { return sum_of(a, b); }
template <class A, WithExtent<A> B> Extent operator-(A a, B b) { return sum_of(a, product_of(b, -1)); }
template <class A, WithExtent<A> B> Extent operator*(A a, B b) { return product_of(a, b); }
template <class A, WithExtent<A> B> Extent operator/(A a, B b) { return quotient_of(a, b); }
template <class A, WithExtent<A> B> Extent operator%(A a, B b) { return remainder_of(a, b); }
template <class A, WithExtent<A> B> bool operator==(A a, B b) { return are_equal(a, b); }
template <class A, WithExtent<A> B> bool operator<(A a, B b) { return is_less(a, b); }
template <class A, WithExtent<A> B> bool operator>(A a, B b) { return is_less(b, a); }
template <class A, WithExtent<A> B> bool operator<=(A a, B b) { return !is_less(b, a); }
template <class A, WithExtent<A> B> bool operator>=(A a, B b) { return !is_less(a, b); }
template <class A, WithExtent<A> B> Extent ceil_div(A a, B b) { return (Extent(a) + b - 1) / b; }
// clang-format on
template <class A, WithExtent<A> B>
Extent checked_add(A a, B b) {
  checked_add(Extent(a).present(), Extent(b).present());
  return a + b;
}
template <class A, WithExtent<A> B>
Extent checked_mul(A a, B b) {
  checked_mul(Extent(a).present(), Extent(b).present());
  return a * b;
}
template <std::same_as<Extent> A>
Extent operator-(A a) {
  return product_of(a, -1);
}
inline Extent& operator+=(Extent& a, Extent b) { return a = a + b; }
inline Extent& operator-=(Extent& a, Extent b) { return a = a - b; }
inline Extent& operator*=(Extent& a, Extent b) { return a = a * b; }

// Dims that may vary. The functions below are those of base/shape.h.
struct Extents : std::vector<Extent> {
  using vector::vector;
  Extents(const Dims& dims);
  operator Dims() const;  // Pins them all.

  bool varies() const;
  Dims present() const;
  // The axes from `first` up to, not including, `last`.
  Extents part(size_t first, size_t last) const;
};

bool operator==(const Extents& a, const Extents& b);
uint64_t mix(uint64_t hash, const Extents& extents);
std::string text(const Extents& extents);
Extent count(const Extents& shape);
Extent count(const Extents& shape, size_t first, size_t last);
// Dims would suit a span and Extents equally well.
inline uint64_t mix(uint64_t hash, const Dims& dims) { return mix(hash, std::span(dims)); }
inline std::string text(const Dims& dims) { return text(std::span(dims)); }
inline int64_t count(const Dims& shape) { return count(std::span(shape)); }

Extents permuted(const Extents& extents, const Dims& order);
Extents dense_strides(const Extents& shape);
bool is_dense(const Extents& shape, const Extents& strides);
// Strides under which the same memory always reads as `to`, if there are any.
std::optional<Extents> reshaped_strides(const Extents& shape, const Extents& strides,
                                        const Extents& to);
// NumPy's rule.
Extents broadcast(const Extents& a, const Extents& b);

}  // namespace rabbet

template <>
struct fmt::formatter<rabbet::Extent> : formatter<int64_t> {
  auto format(rabbet::Extent extent, format_context& context) const {
    return formatter<int64_t>::format(extent.present(), context);
  }
};
