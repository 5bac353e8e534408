// Doing to one value what a graph under construction does to another.
#pragma once

#include <optional>

#include "ir/value_ops.h"

namespace rabbet::decoder {

// The builder merges duplicates, so a value is a formula's if making that formula gives it again.
inline bool is_same(Value a, Value b) { return a && b && a.id() == b.id(); }
// True if `y` is computed from `x`.
bool depends_on(Value y, Value x);

// Of the node that gives `y`.
Value operand_of(Value y, size_t operand);
// Empty unless exactly one of that node's operands is no constant.
std::optional<size_t> only_varying_operand(Value y);

// A node, by its one result, and the operand through which a chain enters it.
struct Link {
  Value result;
  size_t operand;
};

// What the chain gives if it starts from `x`. Its links stand from the last to the first, and each
// gets its operand at the rank that it had.
Value replay(std::span<const Link> chain, Value x);

}  // namespace rabbet::decoder
