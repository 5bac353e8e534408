#pragma once

#include "runtime/runner.h"

namespace rabbet {

inline std::vector<Tensor> run_function(Runner& runner, const Function& function,
                                        std::span<const Tensor> inputs) {
  std::vector<const Tensor*> addresses(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) addresses[i] = &inputs[i];
  return runner.run_into_new(function, addresses);
}

}  // namespace rabbet
