// A step that no primitive fits, as plain code on the host.
#pragma once

#include "ir/host.h"

namespace rabbet {

// `function` gives one result, of a type that is known now.
inline Value call_host(Builder& builder, HostFunction function, Form result,
                       std::initializer_list<Value> operands) {
  HostCall op{std::make_shared<const HostFunction>(std::move(function)), {std::move(result)}};
  return builder.add(std::move(op), operands)[0];
}

// For results and room to work in. The host keeps such memory from run to run.
inline Tensor tensor_on(Host& host, DType dtype, Shape shape) {
  const std::shared_ptr<std::byte> block = host.allocate(Type{dtype, shape}.bytes());
  return {dtype, std::move(shape), block.get(), block};
}

}  // namespace rabbet
