#pragma once

#include <rabbet/rabbet.hpp>

// The bytes of all the tensors, one after another.
inline std::string bits_of(const rabbet::Tensors& tensors) {
  std::string bits;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.size() > 0) bits.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  }
  return bits;
}
