#include "ir/extent.h"

#include <algorithm>

#include "base/error.h"
#include "ir/trace.h"

namespace rabbet {

int64_t Extent::pin() const { return Trace::current().pin(*this); }
Extent Extent::settle() const { return Trace::current().settled(*this); }

uint64_t Extent::key() const {
  const Extent simple = settled();
  return mix(mix(0, simple.formula_), simple.formula_ == 0 ? present_ : 0);
}

int64_t Extent::typical() const {
  const Extent simple = settled();
  const int64_t number = simple.formula_ == 0 ? present_ : Trace::current().typical(simple);
  return std::max<int64_t>({number, number == INT64_MIN ? 0 : -number, simple.formula_ ? 2 : 0});
}

Extent sum_of(Extent a, Extent b) { return Trace::combine(Opcode::add, a, b); }
Extent product_of(Extent a, Extent b) { return Trace::combine(Opcode::mul, a, b); }
Extent quotient_of(Extent a, Extent b) { return Trace::combine(Opcode::div, a, b); }
Extent remainder_of(Extent a, Extent b) { return Trace::combine(Opcode::rem, a, b); }

bool are_equal(Extent a, Extent b) {
  if (a.formula_ == b.formula_) return a.present_ == b.present_;
  return Trace::combine(Opcode::equal, a, b).present_ != 0;
}

bool is_less(Extent a, Extent b) { return Trace::combine(Opcode::less, a, b).present() != 0; }

// Settling may enter formulas, so the present values must not decide whether it happens.
bool always_equal(Extent a, Extent b) {
  const uint64_t key = a.key();
  return key == b.key();
}

bool always_divides(Extent factor, Extent multiple) { return always_equal(multiple % factor, 0); }

Extents::Extents(const Dims& dims) : vector(dims.begin(), dims.end()) {}
Extents::operator Dims() const { return {begin(), end()}; }

bool Extents::varies() const { return std::ranges::any_of(*this, &Extent::varies); }

Dims Extents::present() const {
  Dims dims(size());
  std::ranges::transform(*this, dims.begin(), &Extent::present);
  return dims;
}

Extents Extents::part(size_t first, size_t last) const { return {data() + first, data() + last}; }

// One difference that holds for all shapes spares the guards on the other axes.
bool operator==(const Extents& a, const Extents& b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!a[i].varies() && !b[i].varies() && a[i].present() != b[i].present()) return false;
  }
  return std::equal(a.begin(), a.end(), b.begin(), are_equal);
}

uint64_t mix(uint64_t hash, const Extents& extents) {
  hash = mix(hash, extents.size());
  for (const Extent extent : extents) hash = mix(hash, extent.key());
  return hash;
}

std::string text(const Extents& extents) { return text(extents.present()); }

Extent count(const Extents& shape) { return count(shape, 0, shape.size()); }

Extent count(const Extents& shape, size_t first, size_t last) {
  SmallVector<int64_t, 8> present;
  Extent product = 1;
  for (size_t i = first; i < last; ++i) {
    present.push_back(shape[i].present());
    product *= shape[i];
  }
  count(std::span<const int64_t>(present));
  return product;
}

Extents permuted(const Extents& extents, const Dims& order) {
  Extents result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[i] = extents[order[i]];
  return result;
}

Extents dense_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

bool is_dense(const Extents& shape, const Extents& strides) {
  Extent stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && !always_equal(strides[i], stride)) return false;
    stride *= shape[i];
  }
  return true;
}

std::optional<Extents> reshaped_strides(const Extents& shape, const Extents& strides,
                                        const Extents& to) {
  if (count(shape) == 0 || is_dense(shape, strides)) return dense_strides(to);
  // From the last axis on, new axes are cut from a run of `left` elements that lie `stride` apart.
  Extents result(to.size());
  size_t source = shape.size();
  Extent left = 1, stride = 1;
  for (size_t i = to.size(); i-- > 0;) {
    while (to[i] != 1 && !always_divides(to[i], left)) {
      if (source-- == 0) return {};
      if (shape[source] == 1) continue;
      if (left == 1) stride = strides[source];
      if (!always_equal(strides[source], stride * left)) return {};
      left *= shape[source];
    }
    result[i] = stride;
    stride *= to[i];
    left = left / to[i];
  }
  return result;
}

Extents broadcast(const Extents& a, const Extents& b) {
  Extents result = a.size() >= b.size() ? a : b;
  const Extents& other = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    Extent& extent = result[result.size() - other.size() + i];
    if (extent == 1) extent = other[i];
    if (other[i] != 1 && other[i] != extent) {
      fail("the shapes {} and {} do not broadcast", text(a), text(b));
    }
  }
  return result;
}

}  // namespace rabbet
