// A step that no primitive fits, as plain code on the host.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// `function` gives one result, of a type that is known now.
inline Value call_host(Builder& builder, HostFunction function, Form result,
                       std::initializer_list<Value> operands) {
  HostCall op{std::make_shared<const HostFunction>(std::move(function)), {std::move(result)}};
  return builder.add(std::move(op), operands)[0];
}

}  // namespace rabbet
