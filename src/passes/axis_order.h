// Arithmetic on the order in which a tensor's axes lie in memory: physical axis i is logical axis
// order[i]. Where an axis of extent 1 lies makes no difference.
#pragma once

#include "ir/primitives.h"

namespace rabbet {

constexpr int64_t kVectorFloats = 8;  // In 256 bits.

// Whether both orders lay the elements out alike.
bool same_layout(const Extents& shape, const Dims& a, const Dims& b);

// An order of the view's result that keeps the order of its operand.
Dims order_after(const View& view, const Dims& order);

// Two orders under which a reshape moves nothing, as near as can be to the operand's `order`.
struct ReshapeOrders {
  Dims from, to;
};
ReshapeOrders orders_across(const Extents& from, const Dims& order, const Extents& to);

// The shape in which an operand that broadcasts to `from` broadcasts to its reshape `to`, if any.
std::optional<Extents> broadcast_across(const Extents& operand, const Extents& from,
                                        const Extents& to);

}  // namespace rabbet
