// What the tunings of all graph formats have in common: which constants are weights, and their
// names.
#pragma once

#include "formats/tuning.h"
#include "formats/words.h"

namespace rabbet {

// How a tensor is read, as bits. They flow back from a model's outputs.
using Roles = uint8_t;
namespace role {
enum : Roles {
  kValue = 1,      // The outputs are computed from its elements,
  kParameter = 2,  // and it is a layer's filter, matrix, scale or bias,
  kBound = 4,      // or a bound, an exponent or a filling.
  kSetting = 8,    // It is a statistic, or decides a shape or a quantization.
  // A filter whose reader permutes it.
  kFilter = 16,
  kOtherFilter = 32,
  kBias = 64,     // It is added to a product.
  kInline = 128,  // It stands among the operators, where exporters put the numbers of formulas.
};
}

constexpr uint32_t at_operand(int position) { return 1U << position; }
constexpr uint32_t from_operand(int first) { return ~0U << first; }

// Operators, with spaces between, whose operands with these bits have these roles.
struct OperandRoles {
  const char* operators;
  uint32_t operands;
  Roles roles;
};
// `kValue` if no row has the operand.
Roles roles_in(std::span<const OperandRoles> table, std::string_view type, size_t operand);

// False for a mask too, which holds what is not finite or the largest magnitude of its type.
bool is_weight(const Constant& constant, Roles roles);
bool is_literal(const Constant& constant, Roles roles, std::string_view name);

bool is_uniform(const Constant& constant);

// The same elements, under a key that nothing else has.
Constant with_own_key(const Constant& constant);
// A recipe that rounds to `dtype`.
Constant converted(const Constant& constant, DType dtype);
Constant zeros_of(const Type& type);
// Its two axes swapped.
Constant flipped(const Constant& matrix);
Constant reshaped(const Constant& constant, const Shape& shape);

// Changes the last extent that is `old`, or with `are_second` rather that of axis 1. False if the
// shape has neither such an extent nor one that is left open.
bool replace_classes(Shape& shape, int64_t old, int64_t classes, bool are_second = false);

// Gives `name` the first time, and then `name`#2 and so on.
class UniqueNames {
 public:
  std::string operator()(const std::string& name);

 private:
  std::map<std::string, int64_t> uses_;
};

}  // namespace rabbet
