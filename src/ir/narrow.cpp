#include "ir/narrow.h"

#include <algorithm>

namespace rabbet {

bool widens_exactly(const Map& map) {
  const auto& code = map.program.code;
  return map.program.is_cast() && (code[0].dtype == DType::f16 || code[0].dtype == DType::bf16) &&
         code[1].dtype == DType::f32;
}

DType narrow_dtype(const Constant& constant) {
  const DType own = constant.type().dtype;
  const Op* op = constant.op();
  const std::span operands = constant.operands();
  if (const auto* map = std::get_if<Map>(op)) {
    const bool is_cast = widens_exactly(*map) && operands.size() == 1;
    return is_cast ? operands[0].type().dtype : own;
  }
  if (!std::get_if<View>(op) && !std::get_if<Reshape>(op) && !std::get_if<Concat>(op)) return own;
  const DType first = narrow_dtype(operands[0]);
  const auto agrees = [&](const Constant& part) { return narrow_dtype(part) == first; };
  return std::ranges::all_of(operands.subspan(1), agrees) ? first : own;
}

Constant narrow_source(const Constant& constant) {
  if (narrow_dtype(constant) == constant.type().dtype) return constant;
  if (std::holds_alternative<Map>(*constant.op())) return constant.operands()[0];
  SmallVector<Constant> parts;
  for (const Constant& operand : constant.operands()) parts.push_back(narrow_source(operand));
  return Constant::fold(*constant.op(), parts, constant.type().shape);
}

}  // namespace rabbet
