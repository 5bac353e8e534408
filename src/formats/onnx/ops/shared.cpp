#include "formats/onnx/ops/shared.h"

namespace rabbet::onnx {

Dims spatial_extents(Value x) {
  expect_min_rank(x, 3, "the operand");
  return {x.shape().begin() + 2, x.shape().end()};
}

Value call_host(Builder& builder, HostFunction function, Type result, const Values& operands) {
  HostCall op{std::make_shared<const HostFunction>(std::move(function)), {std::move(result)}};
  return builder.add(std::move(op), operands)[0];
}

}  // namespace rabbet::onnx
