#include "formats/weight_rules.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"

namespace rabbet {
namespace {

constexpr std::string_view kDigits = "0123456789";

// PyTorch's first exporter names a tensor after the node that gives it.
bool is_named_as_constant(std::string_view name) {
  return name.starts_with('/') && name.substr(name.rfind('/')).starts_with("/Constant");
}

bool is_made_up(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of(kDigits) + 1);
  // TensorFlow's variables are read by an operator; its other names are those of operands.
  if (name.find("ReadVariableOp") != std::string_view::npos) return false;
  return stem.empty() || name.find_first_of("/:") != std::string_view::npos ||
         stem.ends_with("__") ||
         has_word("val_ _val_ const_ Const Const_ Constant Constant_", stem) ||
         name.starts_with("scalar_tensor") || name.starts_with("convert_element_type") ||
         name.starts_with("arith.constant") || name.starts_with("tfl.pseudo_");
}

}  // namespace

Roles roles_in(std::span<const OperandRoles> table, std::string_view type, size_t operand) {
  const uint32_t bit = 1U << std::min<size_t>(operand, 31);
  for (const OperandRoles& row : table) {
    if ((row.operands & bit) != 0 && has_word(row.operators, type)) return row.roles;
  }
  return role::kValue;
}

bool is_weight(const Constant& constant, Roles roles) {
  const DType dtype = constant.type().dtype;
  if (!is_float(dtype) || size_of(dtype) == 1 || constant.type().size() == 0) return false;
  if ((roles & ~role::kInline) == 0 || (roles & role::kSetting) != 0) return false;
  // No mask is a layer's parameter, so the large tensors need not be read.
  if ((roles & role::kParameter) != 0 && constant.type().shape.size() > 1) return true;
  const Tensor tensor = constant.load();
  const double largest = real(highest(dtype), dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!(std::abs(real(element(tensor, i), dtype)) < largest)) return false;
  }
  return true;
}

bool is_literal(const Constant& constant, Roles roles, std::string_view name) {
  const bool is_parameter = (roles & role::kParameter) != 0, is_one = constant.type().size() == 1;
  // Such as the ones and zeros of a norm that has no parameters.
  if (is_named_as_constant(name)) return !is_parameter || is_uniform(constant);
  // A bias is a vector, where a formula's number is a scalar.
  if (is_parameter || ((roles & role::kBias) != 0 && !constant.type().shape.empty())) return false;
  if (is_made_up(name)) return is_one;
  // A dot is in the path of a module's parameter.
  const bool is_bound = roles == role::kBound && name.find('.') == std::string_view::npos;
  return is_one && ((roles & role::kInline) != 0 || is_bound);
}

bool is_uniform(const Constant& constant) {
  const Tensor tensor = constant.load();
  const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.bytes());
  return bytes.starts_with(bytes.substr(size_of(tensor.dtype())));
}

Constant with_own_key(const Constant& constant) {
  if (constant.find()) return constant;
  return Constant::decoded(constant.type(), [constant] { return constant.load(); });
}

Constant converted(const Constant& constant, DType dtype) {
  if (constant.type().dtype == dtype) return constant;
  Builder builder;
  return cast(builder.constant(constant), dtype).constant();
}

Constant zeros_of(const Type& type) {
  Builder builder;
  return full(builder, type.dtype, type.shape, 0).constant();
}

Constant flipped(const Constant& matrix) {
  Builder builder;
  return transpose(builder.constant(matrix), {1, 0}).constant();
}

Constant reshaped(const Constant& constant, const Shape& shape) {
  Builder builder;
  return reshape(builder.constant(constant), shape).constant();
}

bool replace_classes(Shape& shape, int64_t old, int64_t classes, bool are_second) {
  const size_t end = are_second && shape.size() > 2 && shape[1] == old ? 2 : shape.size();
  for (size_t axis = end; axis-- > 0;) {
    if (shape[axis] != old) continue;
    shape[axis] = classes;
    return true;
  }
  return std::ranges::any_of(shape, [](int64_t extent) { return extent <= 0; });
}

std::string UniqueNames::operator()(const std::string& name) {
  const int64_t count = ++uses_[name];
  return count == 1 ? name : (*this)(fmt::format("{}#{}", name, count));
}

}  // namespace rabbet
