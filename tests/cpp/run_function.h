#pragma once

#include "ir/host.h"

namespace rabbet {

// Into new tensors.
inline std::vector<Tensor> run_function(Host& host, const Function& function,
                                        std::span<const Tensor> inputs) {
  std::vector<Tensor> results;
  const auto addresses = [](std::span<const Tensor> tensors) {
    std::vector<const Tensor*> all(tensors.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = &tensors[i];
    return all;
  };
  std::vector<const Tensor*> places;
  host.run(function, addresses(inputs), [&](std::span<const Type> types, std::span<const int32_t>) {
    for (const Type& type : types) results.emplace_back(type.dtype, type.shape);
    return Host::Tensors(places = addresses(results));
  });
  return results;
}

}  // namespace rabbet
