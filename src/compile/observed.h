// The numbers that a segment is looked up by. A run lists them, and lowering observes them.
#pragma once

#include "compile/outline.h"
#include "ir/elements.h"
#include "ir/evaluate.h"

namespace rabbet {

// So many come before a tensor's extents.
constexpr size_t kHeaderNumbers = 2;

// Both call visit(number, whether it may vary, its type).
template <class Visit>
void for_each_element(const Tensor& tensor, uint64_t varies, const Visit& visit) {
  const bool few = tensor.size() <= kMostVarying;
  for (int64_t i = 0; i < tensor.size(); ++i)
    visit(element(tensor, i).whole, few && (varies >> i & 1) != 0, tensor.dtype());
}

template <class Visit>
void for_each_number(const Tensor& tensor, Sight sight, const Visit& visit) {
  const Shape& shape = tensor.shape();
  const int64_t kind = static_cast<int64_t>(tensor.dtype()) << 1 | (sight.known ? 1 : 0);
  visit(tensor ? std::ssize(shape) << 16 | kind : -1, false, DType::i64);
  visit(static_cast<int64_t>(sight.varies), false, DType::i64);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    visit(shape[axis], !sight.known && axis < 64 && (sight.varies >> axis & 1) != 0, DType::i64);
  if (sight.known) for_each_element(tensor, sight.varies, visit);
}

}  // namespace rabbet
